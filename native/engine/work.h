// A span on its way from the file to its batches.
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

struct Work {
  Work(const Context& context, const Span& span, int64_t window)
      : span(span), window(window), fetch(context.options.read, *context.staging, span) {}

  const Span span;
  const int64_t window;
  bool in_shuffled_window = false;
  bool is_replacement = false;        // of a damaged sample
  std::vector<Placement> placements;  // by position
  std::string path;
  std::vector<int64_t> layout_words;           // of a file that was described when it was due
  std::shared_ptr<FillingBatch> filled_batch;  // kept alive while a read goes straight into it
  Fetch fetch;
  std::exception_ptr error;  // of the whole span

  // Guarded by the stream.
  size_t next_placement = 0;
  int64_t undelivered = 0;
  int64_t charged_bytes = 0;
};

// The work that a window takes, without the positions before `from`.
std::vector<std::shared_ptr<Work>> split_window(const Context& context, const Window& window, int64_t from);

// What one task puts into one batch.
struct Delivery {
  std::shared_ptr<Work> work;
  std::shared_ptr<FillingBatch> batch;
  std::vector<Placement> placements;
};

// Whether the samples need no more than a copy.
bool is_plain_copy(const Options& options, const Loaded& loaded);

// Fills the slots, and calls on_error(placement) inside the handler of each sample's exception.
void fill_slots(Context& context, uint32_t epoch, const Delivery& delivery,
                const std::function<void(const Placement&)>& on_error);

void check_stored_dtype(const Options& options, DType dtype);

}  // namespace dlio
