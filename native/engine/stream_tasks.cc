// What read threads, decode threads and Python's reader threads run for a stream.
#include "engine/stream.h"
#include "engine/wait_watch.h"

namespace dlio {
namespace {

// A copy this small is quicker than waking another thread for it.
constexpr int64_t kInlineBytes = 160 << 10;
// A file that the engine cannot parse has been read in vain, so it stops trying if most files are such.
constexpr int64_t kLeastParserLead = -8;

template <class Body>
void record_error_in(Work& work, const Body& body) {
  try {
    body();
  } catch (...) {
    work.error = std::current_exception();
  }
}

// When a span fails as a whole, the fault may lie in any of its samples.
std::string failed_samples(const Work& work, const Placement& placement) {
  const Span& span = work.span;
  if (work.error && span.count > 1) {
    return ", among samples " + std::to_string(span.first) + " to " + std::to_string(span.first + span.count - 1);
  }
  const int64_t index = span.first + placement.index;
  return index || span.count > 1 ? ", sample " + std::to_string(index) : "";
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

void Stream::read(const Works& works) {
  Works loaded;
  loaded.reserve(works.size());
  for (const WorkPointer& work : works) {
    if (!closed_ && read_one(work)) loaded.push_back(work);
  }
  if (!loaded.empty()) on_loaded(loaded, false);
}

bool Stream::read_one(const WorkPointer& work) {
  const Catalog& catalog = context_->catalog;
  const ReadOptions& reading = options_.read;
  work->path = catalog.path(work->span.file);
  std::optional<Layout> layout;
  if (catalog.has_layouts()) layout.emplace(catalog.layout(work->span.file));
  const bool wants_layout = !layout && (reading.parser == ReadOptions::kDescribed ||
                                        (reading.parser_may_decline() && parser_lead_ < kLeastParserLead));
  const bool needs_python = layout ? (reading.decode ? layout->by_library : layout->kind == Layout::kOpaque)
                                   : reading.decode && (wants_layout || reading.parser == ReadOptions::kLibrary);
  if (!needs_python) return read_in_engine(work, layout);
  // Python keeps the row groups of a failed span, whose samples are then asked for one by one.
  if (layout && layout->kind == Layout::kGroups && work->span.count > 1) return read_groups(work, *layout);
  request_from_python(work, wants_layout);
  return false;
}

// `waited` is set if the open waited for the storage. Waits for our own locks do not count.
std::shared_ptr<Source> Stream::open_file(const std::string& path, std::optional<uint32_t> stamp, bool keep_open,
                                          bool* waited) {
  const auto open = [&] {
    const auto watch = waited ? std::make_optional<WaitWatch>() : std::nullopt;
    std::shared_ptr<Source> opened = context_->storage->open(path, stamp, [this] { return closed_.load(); });
    if (watch) *waited = watch->waited(0);
    return opened;
  };
  return keep_open ? open_files_.open(path, open) : open();
}

// Only the reader's library can decode row groups. But Python would hand the GIL over at each of their many reads.
bool Stream::read_groups(const WorkPointer& work, const Layout& layout) {
  const Span& span = work->span;
  Extent stored;
  record_error_in(*work, [&] {
    const auto file = open_file(work->path, context_->catalog.stamp(span.file), true);
    stored = file->read_joined(layout.groups().ranges(span.first, span.count), *context_->staging);
  });
  if (work->error) return true;
  request_from_python(work, false, std::move(stored));
  return false;
}

bool Stream::read_in_engine(const WorkPointer& work, const std::optional<Layout>& layout) {
  const int64_t began = monotonic_ns();
  bool is_parsed = true;
  record_error_in(*work, [&] {
    const std::optional<uint32_t> stamp = context_->catalog.stamp(work->span.file);
    // Only for these can reading ahead cost a copy.
    const bool is_watched = layout && layout->kind == Layout::kArray && options_.read.decode && !options_.direct;
    bool open_waited = false;
    const auto file = open_file(work->path, stamp, layout && layout->count > 1, is_watched ? &open_waited : nullptr);
    if (!layout) {
      is_parsed = work->fetch.read_unindexed(*file, options_.transfer_bytes, shortcut_for(*work));
      if (options_.read.parser_may_decline()) parser_lead_ += is_parsed ? 1 : -1;
      return;
    }
    // The index has no stamps if the hosts hold copies of their own, and then those of linked files do not hold either.
    const auto linked = [&](const std::string& path, uint32_t linked_stamp) {
      return open_file(path, stamp ? std::optional(linked_stamp) : std::nullopt, context_->catalog.has_layouts());
    };
    const auto inflated = [&](int64_t size) {
      return open_files_.inflated(work->path, file, size, *context_->staging);
    };
    std::optional<WaitWatch> watch;
    const auto shortcut = [&](DType dtype, const Shape& shape) {
      uint8_t* slots = direct_slots(*work, dtype, shape);
      if (is_watched && fits_slots(*work, dtype, shape)) watch.emplace();
      return slots;
    };
    work->fetch.read(*file, *layout, {std::ref(linked), std::ref(inflated)}, std::ref(shortcut));
    work->was_cached = watch && !open_waited && !watch->waited(work->fetch.loaded.block->bytes());
  });
  if (!is_parsed) {
    request_from_python(work, true);
    return false;
  }
  work->read_ns = monotonic_ns() - began;
  if (work->error || !work->fetch.needs_unpacking()) return true;
  context_->decodes->push(task([work](Stream& stream) {
    record_error_in(*work, [&] {
      Monitor::Scope scope(stream.context_->monitor, Phase::kDecode, work->path);
      work->fetch.unpack(stream.shortcut_for(*work));
    });
    stream.on_loaded({work}, true);
  }));
  return false;
}

void Stream::request_from_python(const WorkPointer& work, bool wants_layout, Extent stored) {
  const auto self = shared_from_this();
  const auto resume = task([work](Stream& stream) { stream.on_loaded({work}, false); });
  Request request{work->span, wants_layout, std::move(stored), [self] { return !self->closed_; }, {}, {}, {}};
  request.give_layout = [self, work](std::vector<int64_t> words, std::vector<int64_t> labels) {
    work->fetch.loaded.block_labels = std::move(labels);
    work->layout_words = std::move(words);
    self->context_->reads->push(self->task([work](Stream& stream) {
      const Layout layout({work->layout_words.data(), int64_t(work->layout_words.size())});
      if (stream.read_in_engine(work, layout)) stream.on_loaded({work}, false);
    }));
  };
  request.give_samples = [work, resume](Loaded loaded) {
    work->fetch.loaded = std::move(loaded);
    resume();
  };
  request.give_error = [work, resume](std::exception_ptr error) {
    work->error = std::move(error);
    resume();
  };
  context_->requests.push(std::move(request));
}

Fetch::Shortcut Stream::shortcut_for(Work& work) {
  return [this, &work](DType dtype, const Shape& shape) { return direct_slots(work, dtype, shape); };
}

bool Stream::fits_slots(const Work& work, DType dtype, const Shape& shape) const {
  return work.placements[0].count == work.span.count && options_.preprocess_sleeps.empty() &&
         options_.renderer.leaves_unchanged(dtype, shape.size());
}

uint8_t* Stream::direct_slots(Work& work, DType dtype, const Shape& shape) {
  if (!fits_slots(work, dtype, shape)) return nullptr;
  const Placement& placement = work.placements[0];
  check_stored_dtype(options_, dtype);
  if (!work.first_batch) {
    Lock lock(mutex_);
    work.first_batch = open_batch(placement.position);
  }
  if (!work.first_batch) return nullptr;
  return work.first_batch->slot(placement.position, dtype, shape, work.path, *context_->batches);
}

void Stream::on_loaded(const Works& works, bool on_decode_thread) {
  std::vector<Delivery> deliveries;
  {
    Lock lock(mutex_);
    if (closed_) return;
    for (const WorkPointer& work : works) {
      read_ahead_.on_loaded(*work);
      schedule(work, deliveries);
    }
    if (deliveries.empty()) admit_work();
  }
  dispatch(std::move(deliveries), on_decode_thread);
}

void Stream::dispatch(std::vector<Delivery> deliveries, bool on_decode_thread) {
  std::vector<Delivery> own;
  int64_t own_bytes = 0;
  for (Delivery& delivery : deliveries) {
    const std::optional<int64_t> copied = plain_copy_bytes(options_, *delivery.work);
    const int64_t bytes = copied.value_or(0) * delivery.sample_count();
    // A thread that has just unpacked a span has it in its cache.
    if ((on_decode_thread && own.empty()) || (copied && own_bytes + bytes <= kInlineBytes)) {
      own.push_back(std::move(delivery));
      own_bytes += bytes;
      continue;
    }
    auto job = task([one = std::vector{std::move(delivery)}](Stream& stream) { stream.deliver(one); });
    // Copies jump the queue, so that their batches finish and later ones open. Later spans can then be unpacked
    // straight into their batches, and need no copy.
    copied ? context_->decodes->push_first(std::move(job)) : context_->decodes->push(std::move(job));
  }
  if (!own.empty()) deliver(own);
}

void Stream::deliver(const std::vector<Delivery>& deliveries) {
  std::vector<int64_t> replaced(deliveries.size());
  for (size_t i = 0; i < deliveries.size(); ++i) {
    fill_slots(*context_, epoch_, deliveries[i],
               [&](const Placement& failed) { replaced[i] += handle_error(deliveries[i], failed); });
  }

  std::vector<std::vector<Buffer>> spent;  // given back to the pool after the lock is released
  bool completes = false;
  Lock lock(mutex_);
  if (closed_) return;
  for (size_t i = 0; i < deliveries.size(); ++i) {
    Work& work = *deliveries[i].work;
    const int64_t count = deliveries[i].sample_count();
    completes |= (deliveries[i].batch->missing -= count - replaced[i]) == 0;
    if ((work.undelivered -= count) > 0) continue;
    read_ahead_.release(work);
    spent.push_back(std::move(work.fetch.loaded.owners));
  }
  if (!spent.empty()) admit_work();
  lock.unlock();
  if (completes) changed_.notify_all();
}

// Runs inside the handler of a sample's exception. Returns true if another sample will fill the slot.
bool Stream::handle_error(const Delivery& delivery, const Placement& placement) {
  const Work& work = *delivery.work;
  std::exception_ptr error = std::current_exception();
  try {
    throw;
  } catch (const DataError& cause) {
    const std::string reason = work.path + failed_samples(work, placement) + ": " + cause.what() + ".";
    const bool is_damage = !dynamic_cast<const Misfit*>(&cause);
    if (options_.skip_damaged && is_damage) {
      Lock lock(mutex_);
      if (!closed_) substitute_sample(work, placement, reason);
      return true;
    }
    error = std::make_exception_ptr(
        DataError(is_damage ? reason + " With on_error=skip another sample takes its place." : reason));
  } catch (const StorageError& cause) {
    error = std::make_exception_ptr(StorageError(work.path + ": " + cause.what() + "."));
  } catch (...) {
  }
  delivery.batch->record_error(placement.position, error);
  return false;
}

}  // namespace dlio
