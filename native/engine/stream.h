// One shard's epoch. Read threads fetch spans, decode threads put their samples into batches, the consumer takes those.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>

#include "engine/damaged_ids.h"
#include "engine/open_files.h"
#include "engine/read_ahead.h"

namespace dlio {

class Stream : public std::enable_shared_from_this<Stream> {
 public:
  Stream(std::shared_ptr<Context> context, uint32_t epoch, int64_t shard, int64_t start_step);

  void start();
  enum class State { kFilling, kReady, kOver };
  // Throws what `take` would.
  State wait(std::chrono::milliseconds timeout);
  // Waits for the next batch. Nothing: the epoch is over, or the stream was closed.
  std::optional<Batch> take();
  int64_t ready();
  bool is_at(uint32_t epoch, int64_t step);
  // Returns when no thread works for this stream any more, or one seems stuck.
  void close();

 private:
  using Lock = std::unique_lock<std::mutex>;
  using WorkPointer = std::shared_ptr<Work>;

  void close_files();

  // With the lock held.
  State state() const;
  std::vector<Delivery> open_batches();
  void admit_work();
  bool admit_next();
  // Null: the batch of this position is not open yet.
  std::shared_ptr<FillingBatch> open_batch(int64_t position) const;
  void schedule(const WorkPointer& work, std::vector<Delivery>& deliveries);
  void replace(const Work& work, const Placement& placement, const std::string& reason);

  // Without it.
  std::function<void()> task(std::function<void(Stream&)> body);
  void refill(std::vector<Delivery> deliveries);
  void read(const Works& works);
  // True: the span is loaded. False: another thread goes on with it.
  bool read_one(const WorkPointer& work);
  bool read_source(const WorkPointer& work, const std::optional<Layout>& layout);
  void ask_python(const WorkPointer& work, bool wants_layout);
  Fetch::Shortcut shortcut_for(Work& work);
  uint8_t* direct_slots(Work& work, DType dtype, const Shape& shape);
  void on_loaded(const Works& works, bool on_decode_thread);
  void dispatch(std::vector<Delivery> deliveries, bool on_decode_thread);
  void deliver(const std::vector<Delivery>& deliveries);
  bool handle_error(const Delivery& delivery, const Placement& placement);

  const std::shared_ptr<Context> context_;
  const Options& options_;
  const uint32_t epoch_;
  const int64_t first_position_;
  OpenFiles open_files_;
  std::atomic<bool> closed_{false};
  std::atomic<int> running_tasks_{0};

  std::mutex mutex_;
  std::condition_variable changed_;
  Plan plan_;
  ReadAhead read_ahead_;
  DamagedIds damaged_;
  int64_t next_step_;                                  // for the consumer
  std::deque<std::shared_ptr<FillingBatch>> batches_;  // from `next_step_` on
  std::deque<WorkPointer> planned_;                    // not yet admitted
  std::multimap<int64_t, WorkPointer> waiting_;        // loaded, by the next position that they fill
  std::exception_ptr failure_;                         // that no sample can be blamed for
};

}  // namespace dlio
