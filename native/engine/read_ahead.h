// Decides how far reading may run ahead of the batches: deep enough to hide latency, in bounded memory.
#pragma once

#include <map>

#include "engine/work.h"

namespace dlio {

class ReadAhead {
 public:
  explicit ReadAhead(const Context& context);

  // Spans are offered in the plan's order. `needed`: a batch that is filling waits for this one.
  bool try_admit(Work& work, bool needed);
  void admit(Work& work);
  // Replaces the estimate of the span's memory by the truth.
  void on_loaded(Work& work);
  void release(Work& work);

 private:
  int64_t estimate(const Work& work) const;

  const Context& context_;
  std::map<int64_t, int64_t> spans_by_window_;
  int64_t held_spans_ = 0;
  int64_t held_bytes_ = 0;
  int64_t last_span_bytes_;
};

// The most spans that one stream holds when each is a window of its own.
inline int64_t read_ahead_spans(const Options& options) { return 2 * (options.read_threads + options.decode_threads); }

}  // namespace dlio
