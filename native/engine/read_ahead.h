// Decides how far reading may run ahead of the batches: deep enough to hide latency, in bounded memory.
#pragma once

#include <map>

#include "engine/work.h"

namespace dlio {

class ReadAhead {
 public:
  explicit ReadAhead(const Context& context);

  // How many spans the next read task may take, or 0 to wait until a whole task fits.
  int64_t room_for_task() const;
  // Spans are offered in the plan's order. `needed` says that an open batch is waiting for this span.
  bool try_admit(Work& work, bool needed);
  void admit(Work& work);
  // Whether spans are read only once their batches are open.
  bool waits_for_batches() const;
  void on_consumer_wait() { samples_since_wait_ = 0; }
  // Learns how long reads take, and replaces the estimate of the span's memory by its real size.
  void on_loaded(Work& work);
  void release(Work& work);
  // Counts samples that were read straight into their batch, without a `Work`.
  void on_gathered(int64_t samples, bool were_cached);
  int64_t spans_per_task() const;
  // How many threads can be kept busy with this stream's reads.
  int64_t useful_threads() const;

 private:
  int64_t estimate(const Work& work) const;

  const Context& context_;
  std::map<int64_t, int64_t> spans_by_window_;
  int64_t held_spans_ = 0;
  int64_t held_bytes_ = 0;
  int64_t last_span_bytes_;
  double recent_read_ns_;
  int64_t cached_in_a_row_ = 0;
  int64_t samples_since_wait_ = 0;
};

// The most samples that a stream has read beyond those of its queue, if each takes `sample_bytes`.
int64_t samples_read_ahead(const Context& context, double sample_bytes);

}  // namespace dlio
