// Times the real kernels with each way of prefetching, on a table too large for the caches.
#include <chrono>
#include <numeric>
#include <random>
#include <vector>

#include "pooled.h"

Prefetches prefetches;

namespace {

constexpr int64_t TABLE_BYTES = 192 << 20, BATCH = 128, BAG = 16, IDS = BATCH * BAG;
// A narrow row, which straddles cache lines and must be converted as many do, and a wide one.
constexpr struct { int64_t dim, bytes; Format format; } ROWS[] = {{72, 144, FLOAT16}, {128, 512, FLOAT32}};

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// Rounds in random order, each candidate judged against its round's mean, so that drift cancels.
template <class Timed> void choose(Prefetch& setting, double seconds, Timed timed) {
  std::vector<Prefetch> candidates;
  for (int64_t ahead : {4, 8, 16, 32})
    for (int64_t near : {int64_t(0), ahead / 4, ahead}) candidates.push_back({ahead, near});
  std::vector<std::vector<double>> shares(candidates.size());
  std::vector<size_t> order(candidates.size());
  std::iota(order.begin(), order.end(), 0);
  std::minstd_rand random;
  for (double end = now() + seconds; shares[0].empty() || now() < end;) {
    std::shuffle(order.begin(), order.end(), random);
    double total = 0;
    for (size_t one : order) setting = candidates[one], total += shares[one].emplace_back(timed());
    for (auto& own : shares) own.back() /= total;
  }
  for (auto& own : shares) std::sort(own.begin(), own.end());
  auto by_median = [](auto& a, auto& b) { return a[a.size() / 2] < b[b.size() / 2]; };
  setting = candidates[std::min_element(shares.begin(), shares.end(), by_median) - shares.begin()];
}

}  // namespace

// Sets `prefetches`, in about `seconds`.
extern "C" void calibrate(double seconds) {
  const double end = now() + seconds;
  std::vector<Floats<LANES>> table(TABLE_BYTES / VECTOR_BYTES);
  std::vector<int64_t> ids(IDS), offsets(BATCH + 1);
  for (int64_t bag = 0; bag <= BATCH; ++bag) offsets[bag] = bag * BAG;
  const double each = (end - now()) / 4;
  std::minstd_rand random;
  for (int wide : {0, 1}) {
    const int64_t dim = ROWS[wide].dim, rows = TABLE_BYTES / ROWS[wide].bytes;
    const Feature feature{0, rows, dim, 0, 0, 0, false, true};
    const Lookup lookup{(char*)table.data(), &feature, {ids.data(), true}, {offsets.data(), true}, nullptr,
                        1, 1, BATCH, IDS, dim, dim, -1, ROWS[wide].format};
    std::fill(ids.begin(), ids.end(), 0);
    std::vector<char> scratch(pooled_update_scratch(lookup, 1));
    std::vector<Floats<LANES>> zeros(BATCH * dim / LANES);
    auto* pooled = (float*)zeros.data();
    auto on_new_ids = [&](auto run) {
      return [&, run] {
        for (int64_t& id : ids) id = random() % rows;
        const double began = now();
        run();
        return now() - began;
      };
    };
    choose(prefetches.lookup[wide], each, on_new_ids([&] { pooled_lookup(lookup, pooled, 1); }));
    const float rate = 1;
    const Rule rule{.rate = &rate, .momentum = nullptr, .eps = nullptr, .seed = nullptr, .only_finite = true};
    choose(prefetches.update[wide], each,
           on_new_ids([&] { pooled_update(lookup, rule, pooled, scratch.data(), scratch.size(), 1); }));
  }
}
