// Times the real kernels with each way of prefetching, on a table too large for the caches.
#include <chrono>
#include <numeric>
#include <random>
#include <vector>

#include "pooled.h"

Prefetches prefetches;

namespace {

constexpr int64_t TABLE_BYTES = 192 << 20;
constexpr int64_t BATCH = 128;
constexpr int64_t BAG_LENGTH = 16;
constexpr int64_t ID_COUNT = BATCH * BAG_LENGTH;
constexpr int SETTINGS = sizeof(Prefetches) / sizeof(Prefetch);

struct RowKind {
  int64_t dim;
  int64_t bytes;
  Format format;
};

// A narrow row, which straddles cache lines and must be converted as many do, and a wide one.
constexpr RowKind ROW_KINDS[] = {
    {.dim = 72, .bytes = 144, .format = FLOAT16},
    {.dim = 128, .bytes = 512, .format = FLOAT32},
};

double now() {
  const auto elapsed = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration<double>(elapsed).count();
}

std::vector<Prefetch> all_choices() {
  std::vector<Prefetch> choices;
  for (int64_t ahead : {4, 8, 16, 32, 64}) {
    for (int64_t near : {int64_t(0), ahead / 4, ahead}) {
      choices.push_back({.ahead = ahead, .near = near});
    }
  }
  return choices;
}

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

// Leaves the fastest choice in `setting`. A round runs all choices in random order, and each is
// judged by its share of the round's time, so that drift cancels.
template <class Timer>
void choose(Prefetch& setting, double seconds, Timer time_one_call) {
  const std::vector<Prefetch> choices = all_choices();
  std::vector<std::vector<double>> shares(choices.size());
  std::vector<size_t> order(choices.size());
  std::iota(order.begin(), order.end(), 0);
  std::minstd_rand random;
  const double deadline = now() + seconds;
  do {
    std::shuffle(order.begin(), order.end(), random);
    double round_seconds = 0;
    for (size_t number : order) {
      setting = choices[number];
      const double call_seconds = time_one_call();
      shares[number].push_back(call_seconds);
      round_seconds += call_seconds;
    }
    for (std::vector<double>& of_choice : shares) {
      of_choice.back() /= round_seconds;
    }
  } while (now() < deadline);

  size_t best = 0;
  for (size_t number = 1; number < choices.size(); ++number) {
    if (median(shares[number]) < median(shares[best])) {
      best = number;
    }
  }
  setting = choices[best];
}

void calibrate_row_kind(int kind, char* table, double seconds_each, std::minstd_rand& random) {
  const int64_t dim = ROW_KINDS[kind].dim;
  const int64_t rows = TABLE_BYTES / ROW_KINDS[kind].bytes;
  std::vector<int64_t> ids(ID_COUNT);
  std::vector<int64_t> offsets(BATCH + 1);
  for (int64_t bag = 0; bag <= BATCH; ++bag) {
    offsets[bag] = bag * BAG_LENGTH;
  }
  const Feature feature{
      .start = 0,
      .rows = rows,
      .dim = dim,
      .column = 0,
      .first_row = 0,
      .key = 0,
      .mean = false,
      .trains = true,
  };
  const Lookup lookup{
      .weights = table,
      .features = &feature,
      .ids = {.data = ids.data(), .is_int64 = true},
      .offsets = {.data = offsets.data(), .is_int64 = true},
      .scales = nullptr,
      .feature_count = 1,
      .keys = 1,
      .batch = BATCH,
      .id_count = ID_COUNT,
      .width = dim,
      .widest = dim,
      .padding = NO_PADDING,
      .format = ROW_KINDS[kind].format,
  };
  const float rate = 1;
  const Rule rule{
      .rate = &rate,
      .momentum = nullptr,
      .eps = nullptr,
      .seed = nullptr,
      .only_finite = true,
  };
  std::vector<char> scratch(pooled_update_scratch(lookup, /*threads=*/1));
  std::vector<Floats<LANES>> aligned_zeros(BATCH * dim / LANES);
  auto* pooled = (float*)aligned_zeros.data();

  auto draw_ids = [&] {
    for (int64_t& id : ids) {
      id = random() % rows;
    }
  };
  auto time_lookup = [&] {
    draw_ids();
    const double began = now();
    pooled_lookup(lookup, pooled, /*threads=*/1);
    return now() - began;
  };
  auto time_update = [&] {
    draw_ids();
    const double began = now();
    pooled_update(lookup, rule, /*gradient=*/pooled, scratch.data(), scratch.size(), /*threads=*/1);
    return now() - began;
  };
  choose(prefetches.lookup[kind], seconds_each, time_lookup);
  choose(prefetches.update[kind], seconds_each, time_update);
}

}  // namespace

// Sets `prefetches`, in about `seconds`.
extern "C" void calibrate(double seconds) {
  const double deadline = now() + seconds;
  std::vector<Floats<LANES>> table(TABLE_BYTES / VECTOR_BYTES);
  const double seconds_each = (deadline - now()) / SETTINGS;
  std::minstd_rand random;
  for (int kind : {0, 1}) {
    calibrate_row_kind(kind, (char*)table.data(), seconds_each, random);
  }
}
