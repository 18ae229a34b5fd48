#include "engine/pipeline.h"

#include <pthread.h>

#include <algorithm>
#include <map>

namespace dlio {
namespace {

// TensorFlow does not tell when it abandons an iterator, so only this many of the newest streams stay open.
constexpr size_t kStreamsPerCursor = 2;

struct CursorRegistry {
  std::mutex mutex;
  std::map<int64_t, std::weak_ptr<ShardCursor>> cursors;
  int64_t last_handle = 0;
};

// Never destroyed: TensorFlow's threads may look a cursor up while the process exits.
CursorRegistry& registry() {
  static CursorRegistry* instance = [] {
    // A forked child has none of the threads behind the parent's cursors, and one of those may have held the mutex.
    pthread_atfork(nullptr, nullptr, [] { instance = new CursorRegistry{{}, {}, instance->last_handle}; });
    return new CursorRegistry;
  }();
  return *instance;
}

}  // namespace

Pipeline::Pipeline(Catalog catalog, Options options)
    : context_(std::make_shared<Context>(std::move(catalog), std::move(options))),
      readers_(context_->reads, context_->options.read_threads, "dlio-read", Scheduling::kNormal),
      // Decoding gives way to the thread that launches steps, and to reads, whose measured latency it would inflate.
      decoders_(context_->decodes, context_->options.decode_threads, "dlio-decode", Scheduling::kBulk) {}

std::shared_ptr<Stream> Pipeline::open(uint32_t epoch, int64_t shard, int64_t start_step) {
  std::lock_guard lock(mutex_);
  if (closed_) fail<std::runtime_error>("The pipeline is closed.");
  const auto stream = std::make_shared<Stream>(context_, epoch, shard, start_step);
  streams_.erase(std::remove_if(streams_.begin(), streams_.end(), [](const auto& old) { return old.expired(); }),
                 streams_.end());
  streams_.push_back(stream);
  stream->start();
  return stream;
}

bool Pipeline::close() {
  std::lock_guard lock(mutex_);
  closed_ = true;
  context_->requests.close();
  for (const auto& weak : std::exchange(streams_, {})) {
    if (const auto stream = weak.lock()) stream->close();
  }
  const bool readers_ended = readers_.stop();
  return decoders_.stop() && readers_ended;
}

std::pair<double, double> Pipeline::cpu_seconds() {
  std::lock_guard lock(mutex_);
  return {readers_.cpu_seconds(), decoders_.cpu_seconds()};
}

std::shared_ptr<ShardCursor> ShardCursor::create(const std::shared_ptr<Pipeline>& pipeline, int64_t shard) {
  std::lock_guard lock(registry().mutex);
  const std::shared_ptr<ShardCursor> cursor(new ShardCursor(pipeline, shard, ++registry().last_handle));
  registry().cursors[cursor->handle_] = cursor;
  return cursor;
}

std::shared_ptr<ShardCursor> ShardCursor::find(int64_t handle) {
  std::lock_guard lock(registry().mutex);
  const auto found = registry().cursors.find(handle);
  return found == registry().cursors.end() ? nullptr : found->second.lock();
}

ShardCursor::~ShardCursor() {
  if (getpid() != owner_) {
    new auto(std::move(streams_));  // in a forked child, their locks may be held for ever
    return;
  }
  for (const auto& stream : streams_) stream->close();
  std::lock_guard lock(registry().mutex);
  registry().cursors.erase(handle_);
}

std::shared_ptr<Stream> ShardCursor::stream_at(uint32_t epoch, int64_t step) {
  std::lock_guard lock(mutex_);
  const auto found =
      std::find_if(streams_.begin(), streams_.end(), [&](const auto& stream) { return stream->is_at(epoch, step); });
  if (found != streams_.end()) {
    std::rotate(found, found + 1, streams_.end());
    return streams_.back();
  }
  const auto pipeline = pipeline_.lock();
  if (!pipeline) fail<std::runtime_error>("The pipeline is closed.");
  if (streams_.size() == kStreamsPerCursor) {
    streams_.front()->close();
    streams_.erase(streams_.begin());
  }
  return streams_.emplace_back(pipeline->open(epoch, shard_, step));
}

}  // namespace dlio
