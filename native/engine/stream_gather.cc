// Gathering: the quick way to read cached arrays in random order. A `Work` and a task for each sample would cost
// several times as much as the read of a small one. So a thread a core claims slots of the open batches and reads
// straight into them. The first read that waits, and anything unusual, sends the stream back to a `Work` for each
// sample.
#include <algorithm>
#include <utility>

#include "engine/stream.h"
#include "engine/wait_watch.h"

namespace dlio {
namespace {

// A sample that is stored just as a batch holds it, and its open file.
struct StoredSample {
  Span span;
  ByteRange range;
  bool is_in_one_chunk;  // the file's other samples lie before and after it, back to back
  std::shared_ptr<Source> file;

  bool locates(const Span& other) const { return is_in_one_chunk && other.file == span.file; }
  int64_t offset_of(const Span& other) const { return range.offset + (other.first - span.first) * range.size; }
};

}  // namespace

bool Stream::should_gather() const {
  return !options_.plan.sequential && context_->catalog.has_layouts() && read_ahead_.waits_for_batches();
}

int64_t Stream::first_unread() const { return planned_.empty() ? plan_.position() : planned_.front()->window; }

bool Stream::has_slots_to_gather() const {
  return should_gather() && first_unread() < plan_.size() && open_batch(first_unread());
}

// It starts only one, which starts the next if there is work for it. So the consumer never has to wake many threads.
void Stream::start_gatherer() {
  if (gatherers_ >= read_ahead_.useful_threads() || !has_slots_to_gather()) return;
  ++gatherers_;
  context_->reads->push(task([](Stream& stream) { stream.gather(); }));
}

Stream::Slots Stream::claim_slots() {
  const int64_t from = first_unread();
  std::shared_ptr<FillingBatch> batch = open_batch(from);
  const int64_t until = std::min(from + read_ahead_.spans_per_task(), batch->start + batch->batch.size);
  planned_.clear();
  plan_.move_to(until);
  return {std::move(batch), from, until};
}

void Stream::read_singly(const Slots& slots) {
  for (int64_t position = slots.from; position < slots.until; ++position) {
    const WorkPointer work = admit_sample(position);
    context_->reads->push(task([work](Stream& stream) { stream.read({work}); }));
  }
}

Stream::WorkPointer Stream::admit_sample(int64_t position) {
  const auto work = std::make_shared<Work>(*context_, plan_.sample_at(position), position);
  work->placements = {{position, 0, 1}};
  work->undelivered = 1;
  read_ahead_.admit(*work);
  return work;
}

void Stream::gather() {
  Lock lock(mutex_);
  while (!closed_ && has_slots_to_gather()) {
    Slots slots = claim_slots();
    start_gatherer();
    lock.unlock();
    const int64_t first = slots.from;
    bool were_cached = false;
    std::exception_ptr error;
    try {
      were_cached = gather_slots(slots);
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    if (closed_) return;
    read_ahead_.on_gathered(slots.from - first, were_cached);
    const bool completes = (slots.batch->missing -= slots.from - first) == 0;
    if (error) report_failed_read(slots.from++, error);
    read_singly(slots);
    slots.batch.reset();  // or its buffer could not be used again as soon as the consumer drops it
    if (!completes) continue;
    lock.unlock();
    changed_.notify_all();
    lock.lock();
  }
  --gatherers_;
  if (!closed_) admit_work();
}

// The read is not tried again, which would hide a passing failure of the storage.
void Stream::report_failed_read(int64_t position, std::exception_ptr error) {
  const WorkPointer work = admit_sample(position);
  work->path = context_->catalog.path(work->span.file);
  work->error = std::move(error);
  context_->reads->push(task([work](Stream& stream) { stream.on_loaded({work}, false); }));
}

bool Stream::gather_slots(Slots& slots) {
  const Catalog& catalog = context_->catalog;
  FillingBatch& batch = *slots.batch;
  const WaitWatch watch;
  std::optional<StoredSample> known;
  uint8_t* data = nullptr;
  int64_t bytes = 0, reads = 0;
  for (int64_t began = monotonic_ns(); slots.from < slots.until;) {
    const Span span = plan_.sample_at(slots.from);
    if (!known || !known->locates(span)) {
      const Layout layout = catalog.layout(span.file);
      if (layout.kind != Layout::kArray || layout.by_library) return false;
      ArrayLayout array = layout.array();
      const bool is_in_one_chunk = array.sample_axis == 0 && array.chunk_shape == array.shape;
      const ChunkedRead chunks(std::move(array), span.first, 1);
      if (!chunks.is_verbatim()) return false;
      const Shape shape = chunks.sample_shape();
      if (!options_.renderer.leaves_unchanged(chunks.dtype(), shape.size())) return false;
      const std::string path = catalog.path(span.file);
      known = {span, chunks.ranges()[0], is_in_one_chunk, open_file(path, catalog.stamp(span.file), layout.count > 1)};
      check_stored_dtype(options_, chunks.dtype());
      data = batch.slot(batch.start, chunks.dtype(), shape, path, *context_->batches);
    }
    const int64_t slot = slots.from - batch.start, size = known->range.size;
    const int64_t id = catalog.first_id(span.file) + span.first;
    batch.batch.ids()[slot] = id;
    batch.batch.labels()[slot] =
        catalog.sample_labels.empty() ? catalog.folder_label(span.file) : catalog.sample_labels.slice(id, 1)[0];
    known->file->read_into(known->offset_of(span), size, data + slot * size);
    context_->monitor.count_decoded(size);
    bytes += size;
    ++reads;
    ++slots.from;
    const int64_t now = monotonic_ns();
    if (now - std::exchange(began, now) >= WaitWatch::kQuickestWaitNs && watch.waited(bytes, reads)) return false;
  }
  return true;
}

}  // namespace dlio
