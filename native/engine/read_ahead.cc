#include "engine/read_ahead.h"

#include <algorithm>

namespace dlio {
namespace {

constexpr int64_t kSpeculativeBytes = 64 << 20;
// Large samples may go past that, so that several are still read at once.
constexpr int64_t kNeededBytes = 1 << 30;

}  // namespace

ReadAhead::ReadAhead(const Context& context)
    : context_(context), last_span_bytes_(context.catalog.has_layouts() ? 0 : context.catalog.mean_file_bytes) {}

int64_t ReadAhead::estimate(const Work& work) const {
  const Options& options = context_.options;
  double bytes = last_span_bytes_;
  if (context_.catalog.has_layouts()) {
    bytes = std::max(bytes, double(context_.catalog.layout(work.span.file).sample_bytes) * work.span.count);
  }
  if (!options.read.decode && !options.read.checksum) {
    bytes = std::min<double>(bytes, options.transfer_bytes + options.read.head_bytes() * work.span.count);
  }
  return std::min<double>(bytes, 2.0 * kNeededBytes);
}

bool ReadAhead::try_admit(Work& work, bool needed) {
  const int64_t earlier_windows = spans_by_window_.size() - spans_by_window_.count(work.window);
  // The oldest window must be whole for anything to be delivered, and a shuffled one needs its successor on the way.
  const bool required = earlier_windows <= (work.in_shuffled_window ? 1 : 0);
  const int64_t bytes = held_bytes_ + estimate(work);
  const bool affordable =
      bytes <= kSpeculativeBytes || (needed && bytes <= kNeededBytes && held_spans_ < context_.options.read_threads);
  if (!required && !(affordable && earlier_windows < read_ahead_spans(context_.options))) return false;
  admit(work);
  return true;
}

void ReadAhead::admit(Work& work) {
  held_bytes_ += work.charged_bytes = estimate(work);
  ++held_spans_;
  ++spans_by_window_[work.window];
}

void ReadAhead::on_loaded(Work& work) {
  const Loaded& loaded = work.fetch.loaded;
  const int64_t bytes = loaded.held_bytes();
  held_bytes_ += bytes - std::exchange(work.charged_bytes, bytes);
  if (!work.error) last_span_bytes_ = loaded.in_batch ? loaded.block->bytes() : bytes;
}

void ReadAhead::release(Work& work) {
  held_bytes_ -= work.charged_bytes;
  --held_spans_;
  if (--spans_by_window_[work.window] == 0) spans_by_window_.erase(work.window);
}

}  // namespace dlio
