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
  // Waits until the next batch is whole or the time is up. It throws the error that `take` would throw.
  State wait(std::chrono::milliseconds timeout);
  // Waits for the next batch. Returns nothing once the epoch is over or the stream is closed.
  std::optional<Batch> take();
  int64_t ready();
  bool is_at(uint32_t epoch, int64_t step);
  // Returns when no thread works for this stream any more, or one seems stuck.
  void close();

 private:
  using Lock = std::unique_lock<std::mutex>;
  using WorkPointer = std::shared_ptr<Work>;

  // Consecutive slots of one batch, which one thread gathers.
  struct Slots {
    std::shared_ptr<FillingBatch> batch;
    int64_t from, until;  // positions in the shard's epoch
  };

  void close_files();

  // These are called with `mutex_` held.
  State state() const;
  std::vector<Delivery> open_batches();
  void admit_work();
  bool admit_next();
  // Returns null if the batch of this position is not in the prefetch queue yet.
  std::shared_ptr<FillingBatch> open_batch(int64_t position) const;
  void schedule(const WorkPointer& work, std::vector<Delivery>& deliveries);
  void substitute_sample(const Work& work, const Placement& placement, const std::string& reason);
  bool should_gather() const;
  int64_t first_unread() const;
  bool has_slots_to_gather() const;
  void start_gatherer();
  Slots claim_slots();
  void read_singly(const Slots& slots);
  WorkPointer admit_sample(int64_t position);
  void report_failed_read(int64_t position, std::exception_ptr error);

  // These are called without `mutex_`.
  std::function<void()> task(std::function<void(Stream&)> body);
  void refill(std::vector<Delivery> deliveries);
  void read(const Works& works);
  void gather();
  // Fills slots until one is unusual or its read has waited, and moves `slots.from` on. Returns whether all were
  // cached.
  bool gather_slots(Slots& slots);
  std::shared_ptr<Source> open_file(const std::string& path, std::optional<uint32_t> stamp, bool keep_open,
                                    bool* waited = nullptr);
  // These three return true if the span is loaded or has failed, and false if they passed it on to another thread.
  bool read_one(const WorkPointer& work);
  bool read_in_engine(const WorkPointer& work, const std::optional<Layout>& layout);
  bool read_groups(const WorkPointer& work, const Layout& layout);
  void request_from_python(const WorkPointer& work, bool wants_layout, Extent stored = {});
  Fetch::Shortcut shortcut_for(Work& work);
  bool fits_slots(const Work& work, DType dtype, const Shape& shape) const;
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
  std::atomic<int64_t> parser_lead_{0};  // the HDF5 files that the engine could parse, less those that it could not

  std::mutex mutex_;
  std::condition_variable changed_;
  Plan plan_;
  ReadAhead read_ahead_;
  DamagedIds damaged_;
  int64_t next_step_;                                  // the step that the consumer takes next
  std::deque<std::shared_ptr<FillingBatch>> batches_;  // from `next_step_` on
  std::deque<WorkPointer> planned_;                    // spans whose reads have not been started
  std::multimap<int64_t, WorkPointer> waiting_;        // loaded spans, by the next position that they fill
  int64_t gatherers_ = 0;                              // the tasks that run `gather`, or are about to
  std::exception_ptr failure_;                         // an error that belongs to no one sample
};

}  // namespace dlio
