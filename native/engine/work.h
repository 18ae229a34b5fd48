// The state of one span, from its read until all its samples are in their batches.
#pragma once

#include <memory>

#include "engine/batch.h"
#include "engine/context.h"

namespace dlio {

// Consecutive samples of a span that go to consecutive slots of one batch.
struct Placement {
  int64_t position;  // in the shard's epoch
  int64_t index;     // in the span
  int64_t count;
};

// One span, from the time it is planned until its last sample is delivered.
struct Work {
  Work(const Context& context, const Span& span, int64_t window)
      : span(span), window(window), fetch(context.options.read, *context.staging, span) {}

  const Span span;
  const int64_t window;
  bool in_shuffled_window = false;
  std::optional<int64_t> damaged_file;  // for a substitute, the file of the sample that it replaces
  std::vector<Placement> placements;    // sorted by position
  std::string path;
  std::vector<int64_t> layout_words;          // the layout, if Python described the file just now
  std::shared_ptr<FillingBatch> first_batch;  // set once it is open, so that a read can go straight into it
  Fetch fetch;
  std::optional<int64_t> read_ns;  // how long the read took, unless Python did it
  bool was_cached = false;         // its samples need no work, and their read did not wait for the storage
  std::exception_ptr error;        // set if the whole span failed

  // The stream's mutex guards these.
  size_t next_placement = 0;
  int64_t undelivered = 0;
  int64_t charged_bytes = 0;
};

using Works = std::vector<std::shared_ptr<Work>>;

// Makes a `Work` of each span of a shuffle window. Positions before `from` are left out, for a resumed epoch.
Works split_window(const Context& context, const Window& window, int64_t from);

// What one task puts into one batch.
struct Delivery {
  std::shared_ptr<Work> work;
  std::shared_ptr<FillingBatch> batch;
  std::vector<Placement> placements;

  int64_t sample_count() const;
};

// The bytes to copy for each sample of the span. Returns nothing if the samples need decoding or transforms.
std::optional<int64_t> plain_copy_bytes(const Options& options, const Work& work);

// Fills the slots, and calls on_error(placement) inside the handler of each sample's exception.
void fill_slots(Context& context, uint32_t epoch, const Delivery& delivery,
                const std::function<void(const Placement&)>& on_error);

void check_stored_dtype(const Options& options, DType dtype);

}  // namespace dlio
