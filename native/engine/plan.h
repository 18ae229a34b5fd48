// Which samples a shard reads in an epoch, and in what order. Every loader follows this one piece of code.
#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "engine/catalog.h"
#include "engine/random.h"

namespace dlio {

struct PlanOptions {
  int64_t batch_size = 1;
  int64_t shards = 1;
  int64_t steps = 0;
  uint64_t seed = 0;
  bool sequential = false;
  bool shuffle_files = true;
  bool shuffle_samples = true;
  bool reshuffle = true;
  int64_t window_samples = 0;  // if 0, windows are bounded by bytes
};

// Spans that are fetched together, and the order in which their samples are delivered.
struct Window {
  int64_t start = 0;  // the position in the shard's epoch of the first sample delivered
  int64_t size = 0;
  std::vector<Span> spans;
  std::vector<int64_t> order;  // for each position, a sample of the spans laid end to end; if empty, unshuffled
};

class Plan {
 public:
  // The first window may begin before `start_step`.
  Plan(const Catalog& catalog, const PlanOptions& options, uint32_t epoch, int64_t shard, int64_t start_step);

  std::optional<Window> next();
  // The number of samples in the shard's epoch.
  int64_t size() const { return size_; }

  // These are for a plan whose windows are single samples. Any thread may call `sample_at`.
  Span sample_at(int64_t position) const;
  int64_t position() const { return position_; }
  void move_to(int64_t position) { position_ = position; }

 private:
  void deal_runs();
  Window next_units();

  const Catalog& catalog_;
  const PlanOptions options_;
  const SampleKey key_;
  const int64_t shard_;
  const Permutation sample_order_;
  int64_t size_ = 0;
  int64_t dealt_before_ = 0;  // the samples of lower shards, in sequential access
  int64_t start_;
  int64_t position_ = 0;
  std::deque<Span> runs_;
  std::deque<Span> interleaved_;
};

}  // namespace dlio
