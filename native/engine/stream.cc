// The bookkeeping of a stream. stream_tasks.cc and stream_gather.cc have what its threads run.
#include "engine/stream.h"

#include <algorithm>
#include <thread>

#include "engine/limits.h"

namespace dlio {
namespace {

// Plain copies are grouped into tasks of about this size.
constexpr int64_t kTaskBytes = 256 << 10;
// A task may wake a thread, which takes about 15 us. Past this many, a decode thread starts them for the consumer.
constexpr size_t kMostTasksInTake = 4;

int64_t samples_per_task(const Options& options, const Work& work) {
  if (work.error) return work.span.count;
  const std::optional<int64_t> bytes = plain_copy_bytes(options, work);
  return bytes ? std::max<int64_t>(kTaskBytes / std::max<int64_t>(*bytes, 1), 1) : 1;
}

}  // namespace

Stream::Stream(std::shared_ptr<Context> context, uint32_t epoch, int64_t shard, int64_t start_step)
    : context_(std::move(context)),
      options_(context_->options),
      epoch_(epoch),
      first_position_(start_step * options_.batch_size()),
      plan_(context_->catalog, options_.plan, epoch, shard, start_step * options_.steps_per_call),
      read_ahead_(*context_),
      next_step_(start_step) {}

void Stream::start() {
  close_files();
  Lock lock(mutex_);
  open_batches();
  admit_work();
}

Stream::State Stream::state() const {
  if (closed_ || batches_.empty()) return State::kOver;
  if (failure_) std::rethrow_exception(failure_);
  if (batches_.front()->missing > 0) return State::kFilling;
  batches_.front()->throw_error();
  return State::kReady;
}

Stream::State Stream::wait(std::chrono::milliseconds timeout) {
  Lock lock(mutex_);
  if (state() == State::kFilling) read_ahead_.on_consumer_wait();
  changed_.wait_for(lock, timeout, [&] { return state() != State::kFilling; });
  return state();
}

std::optional<Batch> Stream::take() {
  Lock lock(mutex_);
  if (state() == State::kFilling) read_ahead_.on_consumer_wait();
  await(changed_, lock, [&] { return state() != State::kFilling; });
  if (state() == State::kOver) return std::nullopt;
  Batch batch = std::move(batches_.front()->batch);
  batches_.pop_front();
  ++next_step_;
  std::vector<Delivery> deliveries = open_batches();
  if (batches_.empty()) close_files();
  const bool starts_many_reads = read_ahead_.waits_for_batches() && !should_gather();
  const bool has_few_tasks = deliveries.size() <= kMostTasksInTake && !starts_many_reads;
  lock.unlock();
  if (has_few_tasks) {
    refill(std::move(deliveries));
  } else {
    context_->decodes->push_first(task([all = std::move(deliveries)](Stream& stream) { stream.refill(all); }));
  }
  if (!batch.data) {
    batch.data = std::make_shared<Allocation>(0);
    batch.dtype = options_.empty_dtype;
    batch.sample_shape = options_.empty_shape;
  }
  return batch;
}

int64_t Stream::ready() {
  Lock lock(mutex_);
  return std::find_if(batches_.begin(), batches_.end(), [](const auto& batch) { return batch->missing > 0; }) -
         batches_.begin();
}

bool Stream::is_at(uint32_t epoch, int64_t step) {
  Lock lock(mutex_);
  return !closed_ && epoch_ == epoch && next_step_ == step;
}

void Stream::close() {
  {
    Lock lock(mutex_);
    if (closed_.exchange(true)) return;
    batches_.clear();
    planned_.clear();
    waiting_.clear();
  }
  changed_.notify_all();
  const auto deadline = std::chrono::steady_clock::now() + kClosingPatience;
  while (running_tasks_ > 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  close_files();
}

// No file stays open from one epoch to the next, here or on Python's threads, so each epoch sees a file that changed.
void Stream::close_files() {
  open_files_.clear();
  context_->requests.end_round();
}

std::vector<Delivery> Stream::open_batches() {
  const int64_t batch_size = options_.batch_size();
  const int64_t end_step = std::min(next_step_ + options_.prefetch, options_.steps());
  for (int64_t step = next_step_ + batches_.size(); step < end_step; ++step) {
    const int64_t start = step * batch_size, size = std::min(plan_.size() - start, batch_size);
    batches_.push_back(std::make_shared<FillingBatch>(start, size, *context_->tags));
  }
  std::vector<Delivery> deliveries;
  while (!waiting_.empty() && waiting_.begin()->first < end_step * batch_size) {
    schedule(waiting_.extract(waiting_.begin()).mapped(), deliveries);
  }
  return deliveries;
}

// Starts the reads and decodes for which a taken batch has made room.
void Stream::refill(std::vector<Delivery> deliveries) {
  {
    Lock lock(mutex_);
    if (closed_) return;
    admit_work();
  }
  dispatch(std::move(deliveries), false);
}

void Stream::admit_work() {
  if (should_gather()) return start_gatherer();
  while (const int64_t room = read_ahead_.room_for_task()) {
    Works works;
    while (int64_t(works.size()) < room && admit_next()) {
      works.push_back(std::move(planned_.front()));
      planned_.pop_front();
    }
    if (works.empty()) return;
    context_->reads->push(task([works = std::move(works)](Stream& stream) { stream.read(works); }), true);
  }
}

// Returns whether the read-ahead budget has room for the first span of `planned_`, and charges it if so.
bool Stream::admit_next() {
  while (planned_.empty()) {
    const std::optional<Window> window = plan_.next();
    if (!window) return false;
    for (WorkPointer& work : split_window(*context_, *window, first_position_)) planned_.push_back(std::move(work));
  }
  Work& work = *planned_.front();
  work.first_batch = open_batch(work.placements[0].position);
  return read_ahead_.try_admit(work, work.first_batch != nullptr);
}

std::shared_ptr<FillingBatch> Stream::open_batch(int64_t position) const {
  const size_t place = position / options_.batch_size() - next_step_;
  return place < batches_.size() ? batches_[place] : nullptr;
}

// Makes deliveries of the placements whose batches are open. If any are left, the span joins `waiting_`.
void Stream::schedule(const WorkPointer& work, std::vector<Delivery>& deliveries) {
  const int64_t grain = samples_per_task(options_, *work);
  int64_t room = 0;
  for (; work->next_placement < work->placements.size(); ++work->next_placement) {
    const Placement& placement = work->placements[work->next_placement];
    const std::shared_ptr<FillingBatch> batch = open_batch(placement.position);
    if (!batch) return void(waiting_.emplace(placement.position, work));
    for (int64_t done = 0; done < placement.count;) {
      if (room == 0 || deliveries.back().batch != batch) {
        deliveries.push_back({work, batch, {}});
        room = grain;
      }
      const int64_t count = std::min(room, placement.count - done);
      deliveries.back().placements.push_back({placement.position + done, placement.index + done, count});
      room -= count;
      done += count;
    }
  }
}

// Starts the read of another sample for a damaged one's slot.
void Stream::substitute_sample(const Work& work, const Placement& placement, const std::string& reason) {
  const Catalog& catalog = context_->catalog;
  const int64_t id = catalog.first_id(work.span.file) + work.span.first + placement.index;
  // When a span fails as a whole, some of its samples may still be readable alone.
  const bool retry = work.error && work.span.count > 1;
  if (!retry) damaged_.add(id);
  if (!retry && !work.damaged_file) context_->monitor.count_skipped(id, reason);
  const std::optional<int64_t> next = retry ? id : damaged_.next_sound(id, catalog.sample_count());
  if (!next) fail("No sample of the dataset is readable. The last was ", reason);

  const auto substitute = std::make_shared<Work>(*context_, catalog.locate(*next), work.window);
  const int64_t origin = work.damaged_file.value_or(work.span.file);
  if ((substitute->span.file - origin + catalog.file_count) % catalog.file_count > kMaxFilesSearched) {
    fail("No sample is readable in ", kMaxFilesSearched, " files in a row, so skipping ends. One is ", reason);
  }
  if (!retry) substitute->damaged_file = origin;
  substitute->placements = {{placement.position, 0, 1}};
  substitute->undelivered = 1;
  read_ahead_.admit(*substitute);
  context_->reads->push(task([substitute](Stream& stream) { stream.read({substitute}); }));
}

}  // namespace dlio
