// Group AUC = 1/2 + (won - lost) / (2 × all), over the weights of (positive, negative) pairs.
// A short group compares every pair in vectors; a long one is sorted.
#include <omp.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "offsets.h"
#include "radix.h"

// interface.py mirrors `Weighting` and `Groups`.
enum Weighting : int64_t { EQUAL, IMPRESSIONS, POSITIVES };

// Scores, labels and weights are `[tasks, sample_count]`. The groups are consecutive samples.
struct Groups {
  const void* scores;
  const void* labels;
  const void* weights;  // Or null.
  const int64_t* lengths;
  int64_t group_count;
  int64_t sample_count;
  int64_t tasks;
  int64_t is_float64;
  Weighting weighting;
};

namespace {

constexpr int64_t LONGEST_UNSORTED = 512;
// Weights are summed in doubles, so half as many pairs fit in a vector.
constexpr int64_t LONGEST_UNSORTED_WITH_WEIGHTS = 192;
constexpr int64_t SAMPLES_AT_ONCE = 1024;
constexpr int64_t SAMPLES_PER_PIECE = 4096;

struct Sums {
  Weighting weighting;
  double weighted_auc = 0;
  double weight = 0;

  // Adds a group, given its classes' weights, both above 0, and (won - lost) / all.
  INLINE void add(double positive, double negative, double margin) {
    double group_weight = 1;
    if (weighting == IMPRESSIONS) {
      group_weight = positive + negative;
    } else if (weighting == POSITIVES) {
      group_weight = positive;
    }
    weighted_auc += group_weight * (1 + margin) / 2;
    weight += group_weight;
  }
};

template <class Real>
struct Samples {
  const Real* scores;
  const Real* labels;
  const Real* weights;

  Samples from(int64_t first) const {
    return {
        .scores = scores + first,
        .labels = labels + first,
        .weights = weights ? weights + first : nullptr,
    };
  }

  // `|` and `&` have no branch, so the loops can use vectors.
  bool valid(int64_t count) const {
    int bad = 0;
    for (int64_t i = 0; i < count; ++i) {
      const bool score_is_nan = scores[i] != scores[i];
      const bool label_is_bad = (labels[i] != 0) & (labels[i] != 1);
      bad |= score_is_nan | label_is_bad;
    }
    if (weights) {
      for (int64_t i = 0; i < count; ++i) {
        const bool is_fine = (weights[i] >= 0) & (weights[i] <= std::numeric_limits<Real>::max());
        bad |= !is_fine;
      }
    }
    return !bad;
  }
};

// Adds consecutive short groups, with `count` samples in all, to `total`.
template <bool WEIGHTED, class Real>
void compare_all_pairs(Samples<Real> samples, int64_t count, const int64_t* lengths, int64_t groups,
                       Sums& total) {
  using Lane = std::conditional_t<WEIGHTED, double, Real>;
  using Count = std::conditional_t<sizeof(Lane) == 4, int32_t, int64_t>;
  constexpr int L = VECTOR_BYTES / sizeof(Lane);
  constexpr Lane NOT_A_NUMBER = std::numeric_limits<Lane>::quiet_NaN();
  using Lanes = Vector<Lane, L>;
  using Counts = Vector<Count, L>;

  // Part the samples by label, with no branch to mispredict. Each is written to the end of both
  // lists, and only the list that it belongs to grows.
  Lane positives[SAMPLES_AT_ONCE + 1];
  Lane negatives[SAMPLES_AT_ONCE + L];
  Lane positive_weights[SAMPLES_AT_ONCE + 1];
  Lane negative_weights[SAMPLES_AT_ONCE + L];
  int32_t positives_before[SAMPLES_AT_ONCE + 1];
  int64_t positive_count = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t negative_count = i - positive_count;
    const Lane score = samples.scores[i];
    negatives[negative_count] = score;
    positives[positive_count] = score;
    positives_before[i] = positive_count;
    if constexpr (WEIGHTED) {
      const Lane weight = samples.weights[i];
      negative_weights[negative_count] = weight;
      positive_weights[positive_count] = weight;
    }
    positive_count += int64_t(samples.labels[i]);
  }
  positives_before[count] = positive_count;

  Counts lane_numbers;
  for (int lane = 0; lane < L; ++lane) {
    lane_numbers[lane] = lane;
  }
  Sums sums = total;  // A copy can stay in registers.
  int64_t end_sample = 0;
  for (int64_t group = 0; group < groups; ++group) {
    const int64_t first_sample = end_sample;
    end_sample += lengths[group];
    const int64_t first_positive = positives_before[first_sample];
    const int64_t end_positive = positives_before[end_sample];
    const int64_t first_negative = first_sample - first_positive;
    const int64_t end_negative = end_sample - end_positive;
    if (first_positive == end_positive || first_negative == end_negative) {
      continue;
    }
    Counts won_minus_lost{};
    Lanes margins{};
    Lanes negative_sums{};
    double positive = end_positive - first_positive;
    double negative = end_negative - first_negative;
    for (int64_t j = first_negative; j < end_negative; j += L) {
      // A lane beyond the group holds NaN, which neither wins nor loses.
      const Counts in_group = lane_numbers < Count(end_negative - j);
      const Lanes scores = in_group ? read<Lanes>(negatives + j) : Lanes{} + NOT_A_NUMBER;
      if constexpr (WEIGHTED) {
        const Lanes weights = in_group ? read<Lanes>(negative_weights + j) : Lanes{};
        Lanes won{};
        Lanes lost{};
        positive = 0;
        for (int64_t i = first_positive; i < end_positive; ++i) {
          won = positives[i] > scores ? won + positive_weights[i] : won;
          lost = positives[i] < scores ? lost + positive_weights[i] : lost;
          positive += positive_weights[i];
        }
        margins += (won - lost) / positive * weights;
        negative_sums += weights;
      } else {
        for (int64_t i = first_positive; i < end_positive; ++i) {
          won_minus_lost = positives[i] > scores ? won_minus_lost + 1 : won_minus_lost;
          won_minus_lost = positives[i] < scores ? won_minus_lost - 1 : won_minus_lost;
        }
      }
    }
    if constexpr (WEIGHTED) {
      negative = sum_lanes<Lane, L>(negative_sums);
      if (positive > 0 && negative > 0) {
        sums.add(positive, negative, sum_lanes<Lane, L>(margins) / negative);
      }
    } else {
      sums.add(positive, negative, sum_lanes<Count, L>(won_minus_lost) / (positive * negative));
    }
  }
  total = sums;
}

template <class Real>
struct Ranked {
  using Key = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;
  static constexpr int KEY_BITS = 8 * sizeof(Key);

  Key key;             // Ordered as the scores are.
  Real signed_weight;  // Negative for label 0.

  // Flips all bits of a negative score, and only the sign bit of any other.
  static INLINE Key key_of(Real score) {
    constexpr Key SIGN_BIT = Key(1) << (KEY_BITS - 1);
    const Real without_negative_zero = score + Real(0);
    const Key bits = read<Key>(&without_negative_zero);
    const Key all_if_negative = -(bits >> (KEY_BITS - 1));
    return bits ^ (all_if_negative | SIGN_BIT);
  }
};

// Adds one long group to `sums`. `sorted` has room for twice its samples.
template <class Real>
void sort_and_sweep(Samples<Real> group, int64_t count, Ranked<Real>* sorted, Sums& sums) {
  for (int64_t i = 0; i < count; ++i) {
    const Real weight = group.weights ? group.weights[i] : 1;
    const Real sign = 2 * group.labels[i] - 1;
    sorted[i] = {.key = Ranked<Real>::key_of(group.scores[i]), .signed_weight = weight * sign};
  }
  Ranked<Real>* spare = sorted + count;
  radix_sort(sorted, spare, count, Ranked<Real>::KEY_BITS,
             [](const Ranked<Real>& sample) { return sample.key; });

  // Both classes share a vector, so that no loop branches on a label.
  using ByClass = Vector<double, 2>;
  constexpr int POSITIVE = 0;
  constexpr int NEGATIVE = 1;
  auto weights_at = [&](int64_t i) {
    const ByClass both = ByClass{1, -1} * double(sorted[i].signed_weight);
    return both > 0 ? both : ByClass{};
  };
  ByClass all{};
  for (int64_t i = 0; i < count; ++i) {
    all += weights_at(i);
  }
  if (all[POSITIVE] == 0 || all[NEGATIVE] == 0) {
    return;
  }

  ByClass so_far{};
  ByClass below{};  // The weight of the strictly lower scores.
  ByClass won{};    // The weight of the pairs in which this class has the higher score.
  for (int64_t i = 0; i < count; ++i) {
    ByClass weights = weights_at(i);
    if constexpr (std::is_same_v<Real, double>) {
      weights /= all;  // Products of doubles could overflow or vanish.
    }
    const int64_t previous = i - (i > 0);
    const bool score_rises = sorted[i].key != sorted[previous].key;
    // Chosen by lanes, because a branch on ties would be mispredicted.
    const Vector<int64_t, 2> rises = Vector<int64_t, 2>{} + score_rises;
    below = rises != 0 ? so_far : below;
    won += weights * ByClass{below[NEGATIVE], below[POSITIVE]};
    so_far += weights;
  }
  const double margin = (won[POSITIVE] - won[NEGATIVE]) / (so_far[POSITIVE] * so_far[NEGATIVE]);
  sums.add(all[POSITIVE], all[NEGATIVE], margin);
}

// Whole groups. Pieces do not depend on the thread count, so neither does the rounding.
struct Piece {
  int64_t first_group = 0;
  int64_t first_sample = 0;
  int64_t first_scratch = 0;
  double weighted_auc = 0;
  double weight = 0;
};

// How the groups are shared among threads.
struct Schedule {
  std::vector<Piece> pieces{Piece{}};  // The last one is empty, and only marks the end.
  int64_t longest_unsorted;
  int64_t longest_sorted = 0;
  int64_t threads = 1;
  bool lengths_valid = false;

  Schedule(const Groups groups, int64_t most_threads)
      : longest_unsorted(groups.weights ? LONGEST_UNSORTED_WITH_WEIGHTS : LONGEST_UNSORTED) {
    int64_t end_sample = 0;
    int64_t longest_in_piece = 0;
    for (int64_t group = 0; group < groups.group_count; ++group) {
      const int64_t length = groups.lengths[group];
      if (length < 0 || length > groups.sample_count - end_sample) {
        return;
      }
      end_sample += length;
      if (length > longest_unsorted) {
        longest_in_piece = std::max(longest_in_piece, length);
      }
      const bool piece_is_full = end_sample - pieces.back().first_sample >= SAMPLES_PER_PIECE;
      if (piece_is_full || group == groups.group_count - 1) {
        pieces.push_back({
            .first_group = group + 1,
            .first_sample = end_sample,
            .first_scratch = pieces.back().first_scratch + longest_in_piece,
        });
        longest_sorted = std::max(longest_sorted, longest_in_piece);
        longest_in_piece = 0;
      }
    }
    lengths_valid = end_sample == groups.sample_count;
    if (piece_count() > 1) {
      threads = most_threads;
    }
  }

  int64_t piece_count() const {
    return pieces.size() - 1;
  }

  // Room to sort is kept for each thread or for each piece, whichever takes less.
  int64_t scratch_samples() const {
    return std::min(threads * longest_sorted, pieces.back().first_scratch);
  }

  int64_t first_scratch_of(const Piece& piece) const {
    const bool is_by_thread = scratch_samples() == threads * longest_sorted;
    return is_by_thread ? omp_get_thread_num() * longest_sorted : piece.first_scratch;
  }
};

// Fills in the sums of one piece. Returns whether its samples are valid.
template <class Real>
bool score_piece(const Groups& groups, Samples<Real> of_task, Schedule& schedule, int64_t number,
                 Ranked<Real>* scratch) {
  Piece& piece = schedule.pieces[number];
  const Piece& next = schedule.pieces[number + 1];
  Samples<Real> samples = of_task.from(piece.first_sample);
  if (!samples.valid(next.first_sample - piece.first_sample)) {
    return false;
  }
  const int64_t* lengths = groups.lengths;
  auto is_short = [&](int64_t group) {
    return lengths[group] <= schedule.longest_unsorted;
  };
  Sums sums{.weighting = groups.weighting};
  int64_t first = piece.first_group;
  while (first < next.first_group) {
    int64_t count = lengths[first];
    int64_t end = first + 1;
    if (is_short(first)) {
      while (end < next.first_group && is_short(end) && count + lengths[end] <= SAMPLES_AT_ONCE) {
        count += lengths[end];
        ++end;
      }
      auto* compare =
          samples.weights ? compare_all_pairs<true, Real> : compare_all_pairs<false, Real>;
      compare(samples, count, lengths + first, /*groups=*/end - first, sums);
    } else {
      sort_and_sweep(samples, count, scratch + 2 * schedule.first_scratch_of(piece), sums);
    }
    samples = samples.from(count);
    first = end;
  }
  piece.weighted_auc = sums.weighted_auc;
  piece.weight = sums.weight;
  return true;
}

template <class Real>
int64_t score_tasks(const Groups& groups, Schedule& schedule, double* sums, void* scratch,
                    int64_t scratch_bytes) {
  const int64_t needed_bytes = 2 * schedule.scratch_samples() * sizeof(Ranked<Real>);
  if (needed_bytes > scratch_bytes) {
    return needed_bytes;
  }
  const Samples<Real> all{
      .scores = (const Real*)groups.scores,
      .labels = (const Real*)groups.labels,
      .weights = (const Real*)groups.weights,
  };
  for (int64_t task = 0; task < groups.tasks; ++task) {
    const Samples<Real> of_task = all.from(task * groups.sample_count);
    bool valid = true;
#pragma omp parallel for schedule(dynamic) num_threads(schedule.threads) reduction(&& : valid)
    for (int64_t number = 0; number < schedule.piece_count(); ++number) {
      if (valid) {
        valid = score_piece(groups, of_task, schedule, number, (Ranked<Real>*)scratch);
      }
    }
    if (!valid) {
      return BAD_INPUT;
    }
    double weighted_auc = 0;
    double weight = 0;
    for (const Piece& piece : schedule.pieces) {
      weighted_auc += piece.weighted_auc;
      weight += piece.weight;
    }
    sums[2 * task] = weighted_auc;
    sums[2 * task + 1] = weight;
  }
  return 0;
}

}  // namespace

// Returns 0 when it is done. With too little scratch space, it returns the bytes that it needs.
extern "C" int64_t gauc_sums(const Groups& groups, double* sums, void* scratch,
                             int64_t scratch_bytes, int64_t threads) {
  Schedule schedule(groups, threads);
  if (!schedule.lengths_valid) {
    return BAD_INPUT;
  }
  if (groups.is_float64) {
    return score_tasks<double>(groups, schedule, sums, scratch, scratch_bytes);
  }
  return score_tasks<float>(groups, schedule, sums, scratch, scratch_bytes);
}
