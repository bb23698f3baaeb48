// Group AUC = 1/2 + (won - lost) / (2 × all), over the weights of (positive, negative) pairs.
// A short group compares every pair in vectors; a long one is sorted.
#include <omp.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "offsets.h"
#include "radix.h"

namespace {

// Weights are summed in doubles, so half as many pairs fit in a vector.
constexpr int64_t LONGEST_UNSORTED = 512, LONGEST_UNSORTED_WITH_WEIGHTS = 192;
constexpr int64_t SAMPLES_AT_ONCE = 1024, SAMPLES_PER_PIECE = 4096;

enum Weighting { EQUAL, IMPRESSIONS, POSITIVES };

struct Sums {
  Weighting weighting;
  double weighted_auc = 0, weight = 0;

  // A group's class weights, both above 0, and (won - lost) / all.
  INLINE void add(double positive, double negative, double margin) {
    double share = weighting == EQUAL ? 1 : positive + (weighting == IMPRESSIONS) * negative;
    weighted_auc += share * (1 + margin) / 2, weight += share;
  }
};

template <class Real> struct Samples {
  const Real *scores, *labels, *weights;

  Samples from(int64_t first) const { return {scores + first, labels + first, weights ? weights + first : nullptr}; }

  bool valid(int64_t count) const {
    int bad = 0;
    for (int64_t i = 0; i < count; ++i) bad |= (scores[i] != scores[i]) | ((labels[i] != 0) & (labels[i] != 1));
    for (int64_t i = 0; weights && i < count; ++i)
      bad |= !((weights[i] >= 0) & (weights[i] <= std::numeric_limits<Real>::max()));
    return !bad;
  }
};

// Many short groups are parted by label in one loop, which has no branch to mispredict.
template <bool WEIGHTED, class Real>
void compare_all_pairs(Samples<Real> samples, int64_t count, const int64_t* lengths, int64_t groups, Sums& total) {
  using Lane = std::conditional_t<WEIGHTED, double, Real>;
  using Count = std::conditional_t<sizeof(Lane) == 4, int32_t, int64_t>;
  constexpr int WIDTH = VECTOR_BYTES / sizeof(Lane);
  using Lanes = Vector<Lane, WIDTH>;
  using Counts = Vector<Count, WIDTH>;
  Lane positives[SAMPLES_AT_ONCE + 1], negatives[SAMPLES_AT_ONCE + WIDTH];
  Lane positive_weights[SAMPLES_AT_ONCE + 1], negative_weights[SAMPLES_AT_ONCE + WIDTH];
  int32_t positives_before[SAMPLES_AT_ONCE + 1];
  int64_t seen = 0;
  for (int64_t i = 0; i < count; seen += int64_t(samples.labels[i++])) {
    positives[seen] = negatives[i - seen] = samples.scores[i], positives_before[i] = seen;
    if constexpr (WEIGHTED) positive_weights[seen] = negative_weights[i - seen] = samples.weights[i];
  }
  positives_before[count] = seen;
  Counts lane;
  for (int at = 0; at < WIDTH; ++at) lane[at] = at;
  Sums sums = total;
  for (int64_t group = 0, at = 0; group < groups; at += lengths[group++]) {
    const int64_t first = positives_before[at], last = positives_before[at + lengths[group]];
    const int64_t first_rival = at - first, last_rival = at + lengths[group] - last;
    if (first == last || first_rival == last_rival) continue;
    Counts counts{};
    Lanes margins{}, rival_weights{};
    double positive = last - first, negative = last_rival - first_rival;
    for (int64_t j = first_rival; j < last_rival; j += WIDTH) {
      const Counts live = lane < Count(last_rival - j);
      const Lanes rivals = live ? read<Lanes>(negatives + j) : Lanes{} + std::numeric_limits<Lane>::quiet_NaN();
      if constexpr (WEIGHTED) {
        Lanes wins{}, losses{}, weights = live ? read<Lanes>(negative_weights + j) : Lanes{};
        positive = 0;
        for (int64_t i = first; i < last; positive += positive_weights[i++]) {
          wins = positives[i] > rivals ? wins + positive_weights[i] : wins;
          losses = positives[i] < rivals ? losses + positive_weights[i] : losses;
        }
        margins += (wins - losses) / positive * weights, rival_weights += weights;
      } else {
        for (int64_t i = first; i < last; ++i) {
          counts = positives[i] > rivals ? counts + 1 : counts;
          counts = positives[i] < rivals ? counts - 1 : counts;
        }
      }
    }
    if constexpr (WEIGHTED) {
      negative = sum_lanes<Lane, WIDTH>(rival_weights);
      if (positive > 0 && negative > 0) sums.add(positive, negative, sum_lanes<Lane, WIDTH>(margins) / negative);
    } else {
      sums.add(positive, negative, sum_lanes<Count, WIDTH>(counts) / (positive * negative));
    }
  }
  total = sums;
}

template <class Real> struct Ranked {
  using Key = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;
  Key key;             // Ordered as the scores are.
  Real signed_weight;  // Negative for label 0.
};

template <class Real> void sort_and_sweep(Samples<Real> group, int64_t count, Ranked<Real>* sorted, Sums& sums) {
  using Key = typename Ranked<Real>::Key;
  constexpr int BITS = 8 * sizeof(Key);
  Ranked<Real>* spare = sorted + count;
  for (int64_t i = 0; i < count; ++i) {
    const Real score = group.scores[i] + Real(0);  // Turns -0 into 0.
    const Key bits = read<Key>(&score), flipped = -(bits >> (BITS - 1)) | Key(1) << (BITS - 1);
    sorted[i] = {bits ^ flipped, (group.weights ? group.weights[i] : 1) * (2 * group.labels[i] - 1)};
  }
  radix_sort(sorted, spare, count, BITS, [](const Ranked<Real>& sample) { return sample.key; });
  // Products of doubles could overflow or vanish, so each class is scaled to a sum of 1.
  using Classes = Vector<double, 2>;
  auto weights_at = [&](int64_t i) {
    const Classes both = Classes{1, -1} * double(sorted[i].signed_weight);
    return both > 0 ? both : Classes{};
  };
  Classes all{}, so_far{}, below{}, beaten{};
  for (int64_t i = 0; i < count; ++i) all += weights_at(i);
  if (all[0] == 0 || all[1] == 0) return;
  for (int64_t i = 0; i < count; ++i) {
    const Classes own = sizeof(Real) == 8 ? weights_at(i) / all : weights_at(i);
    below = Vector<int64_t, 2>{} + (sorted[i].key != sorted[i - (i > 0)].key) != 0 ? so_far : below;
    beaten += own * Classes{below[1], below[0]}, so_far += own;
  }
  sums.add(all[0], all[1], (beaten[0] - beaten[1]) / (so_far[0] * so_far[1]));
}

// Whole groups. Pieces do not depend on the thread count, so neither does the rounding.
struct Piece {
  int64_t first_group, first_sample, first_scratch;
  double weighted_auc, weight;
};

struct Plan {
  std::vector<Piece> pieces{{}};
  int64_t longest_unsorted, longest_sorted = 0, threads;
  bool valid = true;

  Plan(const int64_t* lengths, int64_t groups, int64_t samples, bool weighted, int64_t most_threads)
      : longest_unsorted(weighted ? LONGEST_UNSORTED_WITH_WEIGHTS : LONGEST_UNSORTED) {
    int64_t sample = 0, own = 0;
    for (int64_t group = 0; group < groups && valid; ++group) {
      if (!(valid = lengths[group] >= 0 && lengths[group] <= samples - sample)) break;
      sample += lengths[group];
      if (lengths[group] > longest_unsorted) own = std::max(own, lengths[group]);
      if (sample - pieces.back().first_sample >= SAMPLES_PER_PIECE || group == groups - 1) {
        pieces.push_back({group + 1, sample, pieces.back().first_scratch + own, 0, 0});
        longest_sorted = std::max(longest_sorted, own), own = 0;
      }
    }
    valid = valid && sample == samples;
    threads = pieces.size() > 2 ? most_threads : 1;
  }

  // Room to sort is kept for each thread or for each piece, whichever takes less.
  int64_t room() const { return std::min(threads * longest_sorted, pieces.back().first_scratch); }
  int64_t room_of(const Piece& piece) const {
    return room() == threads * longest_sorted ? omp_get_thread_num() * longest_sorted : piece.first_scratch;
  }
};

template <class Real>
bool score_piece(Samples<Real> all, const int64_t* lengths, const Plan& plan, Sums sums, Ranked<Real>* scratch,
                 Piece& piece, const Piece& next) {
  Samples<Real> samples = all.from(piece.first_sample);
  if (!samples.valid(next.first_sample - piece.first_sample)) return false;
  for (int64_t first = piece.first_group, last; first < next.first_group; first = last) {
    auto is_short = [&](int64_t group) { return lengths[group] <= plan.longest_unsorted; };
    int64_t count = lengths[first];
    last = first + 1;
    if (is_short(first)) {
      while (last < next.first_group && is_short(last) && count + lengths[last] <= SAMPLES_AT_ONCE) count += lengths[last++];
      auto* compare = all.weights ? compare_all_pairs<true, Real> : compare_all_pairs<false, Real>;
      compare(samples, count, lengths + first, last - first, sums);
    } else {
      sort_and_sweep(samples, count, scratch + 2 * plan.room_of(piece), sums);
    }
    samples = samples.from(count);
  }
  piece.weighted_auc = sums.weighted_auc, piece.weight = sums.weight;
  return true;
}

}  // namespace

// Gives 0 when it is done. With too little scratch space, it gives the bytes that it needs.
extern "C" int64_t gauc_sums(const void* scores, const void* labels, const void* weights, const int64_t* lengths,
                             int64_t groups, int64_t samples, int64_t tasks, int64_t doubles, int64_t weighting,
                             double* sums, void* scratch, int64_t scratch_bytes, int64_t threads) {
  Plan plan(lengths, groups, samples, weights, threads);
  if (!plan.valid) return BAD_INPUT;
  std::vector<Piece>& pieces = plan.pieces;
  auto run = [&](auto real) -> int64_t {
    using Real = decltype(real);
    if (int64_t needed = 2 * plan.room() * sizeof(Ranked<Real>); needed > scratch_bytes) return needed;
    const Samples<Real> all{(const Real*)scores, (const Real*)labels, (const Real*)weights};
    for (int64_t task = 0; task < tasks; ++task) {
      bool valid = true;
#pragma omp parallel for schedule(dynamic) num_threads(plan.threads) reduction(&& : valid)
      for (size_t i = 0; i < pieces.size() - 1; ++i)
        valid = valid && score_piece(all.from(task * samples), lengths, plan, {Weighting(weighting)},
                                     (Ranked<Real>*)scratch, pieces[i], pieces[i + 1]);
      if (!valid) return BAD_INPUT;
      sums[2 * task] = sums[2 * task + 1] = 0;
      for (const Piece& piece : pieces) sums[2 * task] += piece.weighted_auc, sums[2 * task + 1] += piece.weight;
    }
    return 0;
  };
  return doubles ? run(double{}) : run(float{});
}
