#pragma once

#include <unistd.h>

#include <memory>
#include <mutex>
#include <vector>

#include "engine/stream.h"

namespace dlio {

// The threads that serve the streams of one dataset.
class Pipeline {
 public:
  Pipeline(Catalog catalog, Options options);
  ~Pipeline() { close(); }

  std::shared_ptr<Stream> open(uint32_t epoch, int64_t shard, int64_t start_step);
  // Returns false if a stuck thread was left behind. The catalog's arrays must then stay valid for ever.
  bool close();

  Context& context() { return *context_; }
  // The CPU time of the read threads, and of the decode threads, since the pipeline began.
  std::pair<double, double> cpu_seconds();

 private:
  const std::shared_ptr<Context> context_;
  std::mutex mutex_;
  Workers readers_, decoders_;
  std::vector<std::weak_ptr<Stream>> streams_;
  bool closed_ = false;
};

// Gives a TensorFlow graph the streams of one shard. A graph cannot hold a pointer, so it finds this by its handle.
class ShardCursor {
 public:
  static std::shared_ptr<ShardCursor> create(const std::shared_ptr<Pipeline>& pipeline, int64_t shard);
  static std::shared_ptr<ShardCursor> find(int64_t handle);
  ~ShardCursor();

  int64_t handle() const { return handle_; }
  // Numbers the passes over a dataset, from 0.
  int64_t next_epoch() { return epochs_begun_++; }
  // The stream whose next batch is this one. It is started if there is none.
  std::shared_ptr<Stream> stream_at(uint32_t epoch, int64_t step);

 private:
  ShardCursor(const std::shared_ptr<Pipeline>& pipeline, int64_t shard, int64_t handle)
      : pipeline_(pipeline), shard_(shard), handle_(handle) {}

  const std::weak_ptr<Pipeline> pipeline_;
  const int64_t shard_;
  const int64_t handle_;
  const pid_t owner_ = getpid();
  std::atomic<int64_t> epochs_begun_{0};
  std::mutex mutex_;
  std::vector<std::shared_ptr<Stream>> streams_;  // the most recently used is last
};

}  // namespace dlio
