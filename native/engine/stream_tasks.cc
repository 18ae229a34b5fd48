// What read threads, decode threads and Python's helpers run for a stream.
#include "engine/stream.h"

namespace dlio {
namespace {

// A copy this small is quicker than waking another thread for it.
constexpr int64_t kInlineBytes = 160 << 10;

int64_t sample_count(const Delivery& delivery) {
  int64_t count = 0;
  for (const Placement& placement : delivery.placements) count += placement.count;
  return count;
}

bool is_quick(const Options& options, const Delivery& delivery) {
  const Work& work = *delivery.work;
  const Loaded& loaded = work.fetch.loaded;
  if (work.error || !is_plain_copy(options, loaded)) return false;
  const int64_t bytes = options.read.decode ? loaded.block->bytes() / work.span.count : options.read.head_bytes();
  return loaded.in_batch || bytes * sample_count(delivery) <= kInlineBytes;
}

template <class Body>
void blame_on(Work& work, const Body& body) {
  try {
    body();
  } catch (...) {
    work.error = std::current_exception();
  }
}

}  // namespace

std::function<void()> Stream::task(std::function<void(Stream&)> body) {
  return [self = shared_from_this(), body = std::move(body)] {
    ++self->running_tasks_;
    try {
      if (!self->closed_) body(*self);
    } catch (...) {
      Lock lock(self->mutex_);
      self->failure_ = std::current_exception();
      self->changed_.notify_all();
    }
    --self->running_tasks_;
  };
}

void Stream::read(const WorkPointer& work) {
  const Catalog& catalog = context_->catalog;
  const ReadOptions& reading = options_.read;
  work->path = catalog.path(work->span.file);
  if (catalog.has_layouts()) {
    const Layout layout = catalog.layout(work->span.file);
    const bool by_library = reading.decode ? layout.by_library : layout.kind == Layout::kOpaque;
    return by_library ? ask_python(work, false) : read_source(work, layout);
  }
  if (reading.decode && reading.parser == ReadOptions::kDescribed) return ask_python(work, true);
  if (reading.decode && reading.parser == ReadOptions::kLibrary) return ask_python(work, false);
  read_source(work, std::nullopt);
}

void Stream::read_source(const WorkPointer& work, const std::optional<Layout>& layout) {
  blame_on(*work, [&] {
    Storage& storage = *context_->storage;
    const auto file = layout && layout->count > 1 ? open_files_.open(storage, work->path) : storage.open(work->path);
    const auto shortcut = [&](DType dtype, const Shape& shape) { return direct_slots(*work, dtype, shape); };
    layout ? work->fetch.read(*file, *layout, shortcut)
           : work->fetch.read_unindexed(*file, options_.transfer_bytes, shortcut);
  });
  if (work->error || !work->fetch.needs_unpacking()) return on_loaded(work, false);
  context_->decodes->push(task([work](Stream& stream) {
    blame_on(*work, [&] {
      Monitor::Scope scope(stream.context_->monitor, Phase::kDecode, work->path);
      work->fetch.unpack();
    });
    stream.on_loaded(work, true);
  }));
}

void Stream::ask_python(const WorkPointer& work, bool wants_layout) {
  const auto self = shared_from_this();
  const auto go_on = task([work](Stream& stream) { stream.on_loaded(work, false); });
  Request request{work->span, wants_layout, [self] { return !self->closed_; }, {}, {}, {}};
  request.give_layout = [self, work](std::vector<int64_t> words, std::vector<int64_t> labels) {
    work->fetch.loaded.block_labels = std::move(labels);
    work->layout_words = std::move(words);
    self->context_->reads->push(self->task([work](Stream& stream) {
      stream.read_source(work, Layout({work->layout_words.data(), int64_t(work->layout_words.size())}));
    }));
  };
  request.give_samples = [work, go_on](Loaded loaded) {
    work->fetch.loaded = std::move(loaded);
    go_on();
  };
  request.give_error = [work, go_on](std::exception_ptr error) {
    work->error = std::move(error);
    go_on();
  };
  context_->requests.push(std::move(request));
}

uint8_t* Stream::direct_slots(Work& work, DType dtype, const Shape& shape) {
  const Placement& placement = work.placements[0];
  if (placement.count != work.span.count || options_.preprocess_mean > 0 ||
      !options_.renderer.leaves_unchanged(dtype, shape.size())) {
    return nullptr;
  }
  check_stored_dtype(options_, dtype);
  Lock lock(mutex_);
  const size_t place = placement.position / options_.batch_size() - next_step_;
  if (place >= batches_.size()) return nullptr;
  work.filled_batch = batches_[place];
  lock.unlock();
  return work.filled_batch->slot(placement.position, dtype, shape, work.path, *context_->batches);
}

void Stream::on_loaded(const WorkPointer& work, bool on_decode_thread) {
  std::vector<Delivery> deliveries;
  {
    Lock lock(mutex_);
    if (closed_) return;
    read_ahead_.on_loaded(*work);
    schedule(work, deliveries);
    if (deliveries.empty()) admit_work();
  }
  dispatch(std::move(deliveries), on_decode_thread);
}

void Stream::dispatch(std::vector<Delivery> deliveries, bool on_decode_thread) {
  std::vector<Delivery> own;
  for (Delivery& delivery : deliveries) {
    // A thread that has just unpacked a span has it in its cache.
    if (own.empty() && (on_decode_thread || is_quick(options_, delivery))) {
      own.push_back(std::move(delivery));
    } else {
      context_->decodes->push(task([delivery = std::move(delivery)](Stream& stream) { stream.deliver(delivery); }));
    }
  }
  for (const Delivery& delivery : own) deliver(delivery);
}

void Stream::deliver(const Delivery& delivery) {
  int64_t replaced = 0;
  fill_slots(*context_, epoch_, delivery, [&](const Placement& failed) { replaced += handle_error(delivery, failed); });

  const int64_t count = sample_count(delivery);
  std::vector<Buffer> spent;  // given back to the pool after the lock is released
  Lock lock(mutex_);
  if (closed_) return;
  const bool completes = (delivery.batch->missing -= count - replaced) == 0;
  if ((delivery.work->undelivered -= count) == 0) {
    read_ahead_.release(*delivery.work);
    spent.swap(delivery.work->fetch.loaded.owners);
    admit_work();
  }
  lock.unlock();
  if (completes) changed_.notify_all();
}

// Runs inside the handler of a sample's exception. True: another sample will fill the slot.
bool Stream::handle_error(const Delivery& delivery, const Placement& placement) {
  const Work& work = *delivery.work;
  std::exception_ptr error = std::current_exception();
  try {
    throw;
  } catch (const DataError& cause) {
    const int64_t index = work.span.first + placement.index;
    const std::string sample = index || work.span.count > 1 ? ", sample " + std::to_string(index) : "";
    const std::string reason = work.path + sample + ": " + cause.what() + ".";
    const bool is_damage = !dynamic_cast<const Misfit*>(&cause);
    if (options_.skip_damaged && is_damage) {
      Lock lock(mutex_);
      if (!closed_) replace(work, placement, reason);
      return true;
    }
    error = std::make_exception_ptr(
        DataError(is_damage ? reason + " With on_error=skip another sample takes its place." : reason));
  } catch (...) {
  }
  delivery.batch->record_error(placement.position, error);
  return false;
}

}  // namespace dlio
