// What the streams of one pipeline share. It lives as long as any of their tasks.
#pragma once

#include <memory>

#include "engine/fetch.h"
#include "engine/plan.h"
#include "engine/workers.h"

namespace dlio {

struct Options {
  PlanOptions plan;
  ReadOptions read;
  StorageFactory storage = posix_storage;
  Renderer renderer;
  std::optional<DType> stored_dtype;  // every sample must have it, unless the renderer casts
  DType empty_dtype;                  // the type and shape of a batch without samples
  Shape empty_shape;
  std::vector<double> preprocess_sleeps;  // seconds; each sample draws one
  bool skip_damaged = false;
  bool direct = false;
  bool trace = false;
  int64_t transfer_bytes = 4 << 20;
  int read_threads = 1;
  int decode_threads = 1;
  int accelerators = 1;        // they share the threads, and each has a stream
  int64_t steps_per_call = 1;  // tiny batches are filled and handed out several at a time, as one
  int prefetch = 2;            // batches that are filling or ready

  int64_t share_of(int threads) const { return ceil_div(threads, accelerators); }
  int64_t batch_size() const { return plan.batch_size * steps_per_call; }
  int64_t steps() const { return ceil_div(plan.steps, steps_per_call); }
};

// Work for a Python thread: a file that only its library can describe or read. Call one of the functions, once.
struct Request {
  Span span;
  bool wants_layout;
  Extent stored;  // the ranges of the span's row groups, end to end, if the engine has read them
  std::function<bool()> is_wanted;
  std::function<void(std::vector<int64_t> words, std::vector<int64_t> labels)> give_layout;
  std::function<void(Loaded)> give_samples;
  std::function<void(std::exception_ptr)> give_error;
};

struct Context {
  Context(Catalog catalog_, Options options_)
      : catalog(std::move(catalog_)), options(std::move(options_)), monitor(options.trace) {}

  const Catalog catalog;
  const Options options;
  Monitor monitor;
  const std::shared_ptr<Pool> staging = std::make_shared<Pool>(4, 64 << 20);
  // Besides those in the queue, a consumer holds one batch and often the one before. Page-locking needs whole pages.
  const std::shared_ptr<Pool> batches =
      std::make_shared<Pool>((options.prefetch + 2) * options.accelerators, 0, page_bytes());
  const std::shared_ptr<Pool> tags = std::make_shared<Pool>(0, 4 << 20);
  const std::unique_ptr<Storage> storage = options.storage(*staging, monitor, options.transfer_bytes, options.direct);
  const std::shared_ptr<TaskQueue> reads = std::make_shared<TaskQueue>();
  const std::shared_ptr<TaskQueue> decodes = std::make_shared<TaskQueue>();
  Queue<Request> requests;
};

}  // namespace dlio
