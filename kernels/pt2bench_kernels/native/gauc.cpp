// Group AUC = 1/2 + (won - lost) / (2 × all), over the weights of (positive, negative) pairs.
// A short group compares every pair in vectors; a long one is sorted.
#include <algorithm>
#include <limits>
#include <type_traits>
#include <vector>

#include "offsets.h"
#include "simd.h"

namespace {

constexpr int64_t LONGEST_UNSORTED = 1024;
constexpr int64_t SAMPLES_PER_PIECE = 4096;

enum Weighting { EQUAL, IMPRESSIONS, POSITIVES };

struct Sample {
  double score, signed_weight;  // Negative for label 0.
};

// A group's class weights, and (won - lost) / all.
struct Tally {
  double positive, negative, margin;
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

// Unweighted floats stay floats, in which these small counts are exact. The rest go in doubles.
template <bool WEIGHTED, class Real> Tally compare_all_pairs(Samples<Real> group, int64_t count) {
  using Lane = std::conditional_t<WEIGHTED, double, Real>;
  typedef Lane Vector __attribute__((vector_size(VECTOR_BYTES)));
  constexpr int WIDTH = VECTOR_BYTES / sizeof(Lane);
  Lane positives[LONGEST_UNSORTED + 1], positive_weights[LONGEST_UNSORTED + 1];
  Lane negatives[LONGEST_UNSORTED + WIDTH], negative_weights[LONGEST_UNSORTED + WIDTH];
  int64_t p = 0, n = 0;
  double positive = 0, negative = 0;
  for (int64_t i = 0; i < count; ++i) {  // Without a branch: labels cannot be predicted.
    int64_t label = int64_t(group.labels[i]);
    positives[p] = negatives[n] = group.scores[i];
    if constexpr (WEIGHTED) {
      double weight = positive_weights[p] = negative_weights[n] = group.weights[i];
      positive += weight * group.labels[i];
      negative += weight * (1 - group.labels[i]);
    }
    p += label, n += 1 - label;
  }
  if constexpr (!WEIGHTED) positive = p, negative = n;
  if (positive == 0 || negative == 0) return {};
  write(negatives + n, Vector{} + std::numeric_limits<Lane>::quiet_NaN());  // It neither wins nor loses.
  if constexpr (WEIGHTED) write(negative_weights + n, Vector{});
  Vector margins{};
  for (int64_t j = 0; j < n; j += WIDTH) {
    Vector rivals = read<Vector>(negatives + j), wins{};
    decltype(rivals < rivals) counts{};
    for (int64_t i = 0; i < p; ++i) {
      auto outcome = (positives[i] < rivals) - (positives[i] > rivals);  // True is -1.
      if constexpr (WEIGHTED) {
        Vector weight = Vector{} + positive_weights[i];
        wins += (positives[i] > rivals ? weight : Vector{}) - (positives[i] < rivals ? weight : Vector{});
      } else {
        counts += outcome;
      }
    }
    if constexpr (WEIGHTED) margins += wins / positive * read<Vector>(negative_weights + j);
    else margins += __builtin_convertvector(counts, Vector);
  }
  double margin = 0;
  for (int lane = 0; lane < WIDTH; ++lane) margin += margins[lane];
  return {positive, negative, margin / (WEIGHTED ? negative : positive * negative)};
}

template <class Real> Tally sort_and_sweep(Samples<Real> group, int64_t count, Sample* sorted) {
  double positive = 0, negative = 0;
  for (int64_t i = 0; i < count; ++i) {
    double weight = group.weights ? group.weights[i] : 1, label = group.labels[i];
    positive += weight * label, negative += weight * (1 - label);
    sorted[i] = {group.scores[i], weight * (2 * label - 1)};
  }
  if (positive == 0 || negative == 0) return {};
  std::sort(sorted, sorted + count, [](const Sample& a, const Sample& b) { return a.score < b.score; });
  double below = 0, wins = 0;
  for (int64_t i = 0; i < count;) {
    double score = sorted[i].score, tied_positive = 0, tied_negative = 0;
    for (; i < count && sorted[i].score == score; ++i) {
      tied_positive += std::max(sorted[i].signed_weight, 0.0);
      tied_negative += std::max(-sorted[i].signed_weight, 0.0);
    }
    wins += tied_positive * ((below + tied_negative / 2) / negative);
    below += tied_negative;
  }
  return {positive, negative, 2 * wins / positive - 1};
}

// Whole groups. Pieces do not depend on the thread count, so neither does the rounding.
struct Piece {
  int64_t first_group, first_sample, first_scratch;
  double weighted_auc, weight;
};

std::vector<Piece> cut(const int64_t* lengths, int64_t groups) {
  std::vector<Piece> pieces{{}};
  int64_t sample = 0, scratch = 0;
  for (int64_t group = 0; group < groups; ++group) {
    sample += lengths[group];
    if (lengths[group] > LONGEST_UNSORTED) scratch += lengths[group];
    if (sample - pieces.back().first_sample >= SAMPLES_PER_PIECE || group == groups - 1)
      pieces.push_back({group + 1, sample, scratch, 0, 0});
  }
  return pieces;
}

template <class Real>
bool score_piece(Samples<Real> all, const int64_t* lengths, Weighting weighting, Sample* scratch, Piece& piece,
                 const Piece& next) {
  Samples<Real> group = all.from(piece.first_sample);
  if (!group.valid(next.first_sample - piece.first_sample)) return false;
  double weighted_auc = 0, weight = 0;
  for (int64_t number = piece.first_group; number < next.first_group; group = group.from(lengths[number++])) {
    int64_t count = lengths[number];
    if (count < 2) continue;
    Tally tally = count > LONGEST_UNSORTED ? sort_and_sweep(group, count, scratch + piece.first_scratch)
                  : group.weights          ? compare_all_pairs<true>(group, count)
                                           : compare_all_pairs<false>(group, count);
    double share = weighting == EQUAL ? tally.positive > 0 : tally.positive + (weighting == IMPRESSIONS) * tally.negative;
    weighted_auc += share * (1 + tally.margin) / 2, weight += share;
  }
  piece.weighted_auc = weighted_auc, piece.weight = weight;
  return true;
}

}  // namespace

// Validates the lengths, and gives the bytes of scratch space that `gauc_sums` needs.
extern "C" int64_t gauc_scratch(const int64_t* lengths, int64_t groups, int64_t samples, int64_t) {
  int64_t sorted = 0;
  for (int64_t group = 0; group < groups; ++group) {
    if (lengths[group] < 0 || lengths[group] > samples) return BAD_INPUT;
    samples -= lengths[group];
    if (lengths[group] > LONGEST_UNSORTED) sorted += lengths[group];
  }
  return samples ? BAD_INPUT : sorted * int64_t(sizeof(Sample));
}

extern "C" int64_t gauc_sums(const void* scores, const void* labels, const void* weights, const int64_t* lengths,
                             int64_t groups, int64_t samples, int64_t tasks, int64_t doubles, int64_t weighting,
                             Sample* scratch, double* sums, int64_t threads) {
  std::vector<Piece> pieces = cut(lengths, groups);
  const int64_t count = pieces.size() - 1;
  auto run = [&](auto real) -> int64_t {
    using Real = decltype(real);
    const Samples<Real> all{(const Real*)scores, (const Real*)labels, (const Real*)weights};
    for (int64_t task = 0; task < tasks; ++task) {
      bool valid = true;
#pragma omp parallel for schedule(dynamic) num_threads(count > 1 ? threads : 1) reduction(&& : valid)
      for (int64_t i = 0; i < count; ++i)
        valid = valid && score_piece(all.from(task * samples), lengths, Weighting(weighting), scratch, pieces[i], pieces[i + 1]);
      if (!valid) return BAD_INPUT;
      sums[2 * task] = sums[2 * task + 1] = 0;
      for (const Piece& piece : pieces) sums[2 * task] += piece.weighted_auc, sums[2 * task + 1] += piece.weight;
    }
    return 0;
  };
  return doubles ? run(double{}) : run(float{});
}
