#include "engine/plan.h"

#include <algorithm>

namespace dlio {
namespace {

// Changing any of these would change the order of samples, so they are not settings.
constexpr int64_t kUnitsInRun = 32;
constexpr size_t kInterleavedRuns = 8;
constexpr double kWindowBytes = 32 << 20;
constexpr double kAskedWindowBytes = 1 << 30;
constexpr int64_t kWindowSamples = 1 << 18;

}  // namespace

Plan::Plan(const Catalog& catalog, const PlanOptions& options, uint32_t epoch, int64_t shard, int64_t start_step)
    : catalog_(catalog),
      options_(options),
      key_{options.seed, options.reshuffle ? epoch : 0, 0},
      shard_(shard),
      sample_order_(catalog.sample_count(), key_, kSampleOrder),
      start_(start_step * options.batch_size) {
  if (options.steps == 0) return;
  const int64_t batch = options.batch_size, before_last = (options.steps - 1) * batch;
  const int64_t left_for_last = catalog.sample_count() - before_last * options.shards;
  size_ = before_last + std::clamp<int64_t>(left_for_last - shard * batch, 0, batch);
  dealt_before_ = shard * before_last + std::min(shard * batch, left_for_last);
  if (options.sequential && catalog.has_layouts()) {
    deal_runs();
  } else {
    position_ = start_;
  }
}

// Files are cut into runs, so that a few large files shuffle too. The shard takes a contiguous part of the list.
void Plan::deal_runs() {
  std::vector<Span> runs;
  for (int64_t file = 0; file < catalog_.file_count; ++file) {
    const Layout layout = catalog_.layout(file);
    for (int64_t first = 0; first < layout.count; first += runs.back().count) {
      runs.push_back({file, first, layout.end_of_units(first, kUnitsInRun) - first});
    }
  }
  const int64_t count = runs.size(), end = dealt_before_ + size_;
  const Permutation order(count, key_, kRunOrder);
  for (int64_t i = 0, passed = 0; i < count && passed < end; ++i) {
    const Span& run = runs[options_.shuffle_files ? order(i) : i];
    const int64_t from = std::max(passed, dealt_before_), to = std::min(passed + run.count, end);
    if (from < to) runs_.push_back({run.file, run.first + from - passed, to - from});
    passed += run.count;
  }
}

std::optional<Window> Plan::next() {
  while (position_ < size_ && start_ < size_) {
    const bool in_units = options_.sequential && catalog_.has_layouts();
    Window window = in_units ? next_units() : Window{position_, 1, {sample_at(position_)}, {}};
    position_ += window.size;
    if (position_ <= start_) continue;
    if (options_.shuffle_samples && window.size > 1) {
      const Permutation order(window.size, {key_.seed, key_.epoch, uint64_t(dealt_before_ + window.start)},
                              kWindowOrder);
      window.order.resize(window.size);
      for (int64_t i = 0; i < window.size; ++i) window.order[i] = order(i);
    }
    return window;
  }
  return std::nullopt;
}

Span Plan::sample_at(int64_t position) const {
  const int64_t batch = options_.batch_size;
  const int64_t place = options_.sequential ? dealt_before_ + position
                                            : (position / batch * options_.shards + shard_) * batch + position % batch;
  const bool shuffled = options_.shuffle_files || options_.shuffle_samples;
  return catalog_.locate(shuffled ? sample_order_(place) : place);
}

Window Plan::next_units() {
  const size_t width = options_.shuffle_samples ? kInterleavedRuns : 1;
  const int64_t enough_samples = !options_.shuffle_samples ? 1
                                 : options_.window_samples ? options_.window_samples
                                                           : kWindowSamples;
  const double enough_bytes = options_.window_samples ? kAskedWindowBytes : kWindowBytes;
  Window window{position_, 0, {}, {}};
  for (double bytes = 0; window.size < enough_samples && bytes < enough_bytes;) {
    for (; interleaved_.size() < width && !runs_.empty(); runs_.pop_front()) interleaved_.push_back(runs_.front());
    if (interleaved_.empty()) break;
    const Span run = interleaved_.front();
    interleaved_.pop_front();
    const Layout layout = catalog_.layout(run.file);
    const int64_t count = std::min(run.count, layout.end_of_units(run.first, 1) - run.first);
    if (count < run.count) interleaved_.push_back({run.file, run.first + count, run.count - count});
    window.spans.push_back({run.file, run.first, count});
    window.size += count;
    bytes += double(count) * layout.sample_bytes;
  }
  if (window.size == 0) fail("the index holds fewer samples than it declares");
  return window;
}

}  // namespace dlio
