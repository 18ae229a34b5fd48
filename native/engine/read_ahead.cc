#include "engine/read_ahead.h"

#include <algorithm>

namespace dlio {
namespace {

// The memory for spans that no open batch needs yet.
constexpr int64_t kSpeculativeBytes = 64 << 20;
// Spans that an open batch needs may take this much, so that several large samples are still read at once.
constexpr int64_t kNeededBytes = 1 << 30;
// A cached read costs little more than handing a task to a thread, so reads are grouped into tasks of this length.
constexpr double kTaskNs = 400'000;
constexpr int64_t kMostSpansPerTask = 16;
// What a cached read takes at most, apart from waiting for a core or a lock.
constexpr double kCachedCallNs = 3'000, kCachedBytesPerNs = 4;
// After this many cached reads in a row, the next is expected to be cached too.
constexpr int64_t kCachedStreak = 64;
// The consumer counts as hungry until it has taken this many queues of batches without waiting.
constexpr int64_t kHungryQueues = 4;

int64_t most_tasks(const Options& options) {
  return 2 * (options.share_of(options.read_threads) + options.share_of(options.decode_threads));
}

// A span that is neither decoded nor checked is read through one transfer's buffer, however large it is.
double bytes_held(const Options& options, double span_bytes) {
  const bool skims = !options.read.decode && !options.read.checksum;
  return skims ? std::min<double>(span_bytes, options.transfer_bytes) : span_bytes;
}

}  // namespace

int64_t samples_read_ahead(const Context& context, double sample_bytes) {
  const int64_t affordable = kSpeculativeBytes / std::max(bytes_held(context.options, sample_bytes), 1.0);
  const bool in_units = context.options.plan.sequential && context.catalog.has_layouts();
  return in_units ? affordable : std::min(affordable, most_tasks(context.options));
}

ReadAhead::ReadAhead(const Context& context)
    : context_(context),
      last_span_bytes_(context.catalog.has_layouts() ? 0 : context.catalog.mean_file_bytes),
      recent_read_ns_(kTaskNs) {}

// Cached reads for a hungry consumer can use only a thread a core, which is the number of decode threads.
int64_t ReadAhead::useful_threads() const {
  const Options& options = context_.options;
  return options.share_of(waits_for_batches() ? std::min(options.read_threads, options.decode_threads)
                                              : options.read_threads);
}

// Groups stay small enough that the open batches make two tasks for each read thread, so no thread goes idle.
int64_t ReadAhead::spans_per_task() const {
  const int64_t share = context_.options.prefetch * context_.options.batch_size() / (2 * useful_threads());
  return std::clamp<int64_t>(std::min<double>(kTaskNs / recent_read_ns_, share), 1, kMostSpansPerTask);
}

// A span that is read before its batch opens has to be copied, which doubles the cost of a cached read. If the consumer
// is not waiting, there is time for that, and the reserve will hide a later slow read.
bool ReadAhead::waits_for_batches() const {
  const Options& options = context_.options;
  return cached_in_a_row_ >= kCachedStreak &&
         samples_since_wait_ < kHungryQueues * options.prefetch * options.batch_size();
}

int64_t ReadAhead::room_for_task() const {
  const int64_t spans = spans_per_task();
  return spans == 1 || int64_t(spans_by_window_.size()) + spans <= most_tasks(context_.options) * spans ? spans : 0;
}

int64_t ReadAhead::estimate(const Work& work) const {
  double bytes = last_span_bytes_;
  if (context_.catalog.has_layouts()) {
    bytes = std::max(bytes, double(context_.catalog.layout(work.span.file).sample_bytes) * work.span.count);
  }
  return std::min<double>(bytes_held(context_.options, bytes), 2.0 * kNeededBytes);
}

bool ReadAhead::try_admit(Work& work, bool needed) {
  const int64_t earlier_windows = spans_by_window_.size() - spans_by_window_.count(work.window);
  // The oldest window is read whatever its size, or nothing could be delivered. If windows are shuffled, so is the
  // next, because none of a window's batches can finish until all of it is read.
  const bool required = earlier_windows <= (work.in_shuffled_window ? 1 : 0);
  const int64_t bytes = held_bytes_ + estimate(work);
  const bool affordable =
      bytes <= kSpeculativeBytes ||
      (needed && bytes <= kNeededBytes && held_spans_ < context_.options.share_of(context_.options.read_threads));
  const int64_t most_windows = most_tasks(context_.options) * (needed ? spans_per_task() : 1);
  const bool timely = needed || !waits_for_batches();
  if (!required && !(timely && affordable && earlier_windows < most_windows)) return false;
  admit(work);
  return true;
}

void ReadAhead::admit(Work& work) {
  held_bytes_ += work.charged_bytes = estimate(work);
  ++held_spans_;
  ++spans_by_window_[work.window];
}

void ReadAhead::on_loaded(Work& work) {
  cached_in_a_row_ = work.was_cached ? cached_in_a_row_ + 1 : 0;
  if (work.read_ns) {
    double read_ns = *work.read_ns;
    if (work.was_cached) {
      read_ns = std::min(read_ns, kCachedCallNs + work.fetch.loaded.block->bytes() / kCachedBytesPerNs);
    }
    recent_read_ns_ += (read_ns - recent_read_ns_) / 16;
  }
  // With decoding off a span holds almost no memory. It keeps its estimate, or reading would run ahead without bound.
  if (!context_.options.read.decode) return;
  const Loaded& loaded = work.fetch.loaded;
  const int64_t bytes = loaded.held_bytes();
  held_bytes_ += bytes - std::exchange(work.charged_bytes, bytes);
  if (!work.error) last_span_bytes_ = loaded.in_batch ? loaded.block->bytes() : bytes;
}

void ReadAhead::on_gathered(int64_t samples, bool were_cached) {
  samples_since_wait_ += samples;
  if (!were_cached) cached_in_a_row_ = 0;
}

void ReadAhead::release(Work& work) {
  held_bytes_ -= work.charged_bytes;
  --held_spans_;
  samples_since_wait_ += work.span.count;
  if (--spans_by_window_[work.window] == 0) spans_by_window_.erase(work.window);
}

}  // namespace dlio
