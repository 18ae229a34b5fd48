#include "engine/pipeline.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include "python/gil.h"
#include "python/settings.h"

namespace dlio::python {
namespace {

using Released = nb::call_guard<ReleasedGil>;

constexpr std::chrono::milliseconds kSignalCheckInterval{50};

// A pool's memory, which NumPy takes by the buffer protocol and so keeps alive.
struct Memory {
  Buffer buffer;
  int64_t size;

  static int get_buffer(PyObject* self, Py_buffer* view, int flags) {
    const Memory* memory = nb::inst_ptr<Memory>(self);
    return PyBuffer_FillInfo(view, self, memory->buffer->data(), memory->size, 0, flags);
  }
};

const PyType_Slot kMemorySlots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(Memory::get_buffer)}, {0, nullptr}};

// Python's handle to a stream. Dropping the handle stops the reading.
class OpenStream {
 public:
  explicit OpenStream(std::shared_ptr<Stream> stream) : stream_(std::move(stream)) {}
  OpenStream(const OpenStream&) = delete;
  ~OpenStream() {
    if (getpid() == owner_) stream_->close();
  }

  // Waits for the next batch, and lets Python handle signals meanwhile. Returns false if no batch will come.
  bool wait() {
    Stream::State state = stream_->ready() ? stream_->wait({}) : Stream::State::kFilling;
    while (state == Stream::State::kFilling) {
      if (PyErr_CheckSignals()) throw nb::python_error();
      ReleasedGil released;
      state = stream_->wait(kSignalCheckInterval);
    }
    return state == Stream::State::kReady;
  }

  nb::object take() {
    const std::optional<Batch> batch = wait() ? stream_->take() : std::nullopt;
    if (!batch) return nb::none();
    Shape shape = batch->sample_shape;
    shape.insert(shape.begin(), batch->size);
    const int64_t labels_at = (batch->labels() - batch->ids()) * sizeof(int64_t);
    return nb::make_tuple(Memory{batch->data, byte_count(shape, batch->dtype.size)}, batch->dtype.name(), shape,
                          Memory{batch->tags, 2 * labels_at}, labels_at);
  }

  Stream& stream() { return *stream_; }

 private:
  const std::shared_ptr<Stream> stream_;
  const pid_t owner_ = getpid();
};

// Python's handle to a pipeline. It keeps the job alive, because the engine points into the job's index.
// If a thread is stuck at close, the job is leaked on purpose.
class OwnedPipeline {
 public:
  OwnedPipeline(nb::object job, const nb::dict& storage, int64_t steps_per_call)
      : counts_requests(storage.contains("client")), job_(std::move(job)), storage_(storage) {
    Options options = options_of(job_, steps_per_call);
    options.storage = storage_factory_of(storage);
    pipeline_ = std::make_shared<Pipeline>(catalog_of(job_.attr("index")), std::move(options));
  }
  ~OwnedPipeline() {
    if (getpid() != owner_) {
      new std::shared_ptr<Pipeline>(pipeline_);  // a forked child has none of the threads, and cannot wait for them
    } else if (!pipeline_->close()) {
      job_.inc_ref();
    }
  }

  void close() {
    bool all_ended;
    {
      ReleasedGil released;
      all_ended = getpid() != owner_ || pipeline_->close();
    }
    if (!all_ended) job_.inc_ref();
  }

  const std::shared_ptr<Pipeline>& get() const { return pipeline_; }
  Context& context() const { return pipeline_->context(); }

  const bool counts_requests;

 private:
  const nb::object job_;
  const nb::object storage_;  // Python renews a client's credentials as long as it lives
  std::shared_ptr<Pipeline> pipeline_;
  const pid_t owner_ = getpid();
};

struct OpenRequest {
  Request request;
  std::shared_ptr<Pool> pool;

  // `samples` holds C-ordered arrays in native byte order, or the bytes of image files.
  void give_samples(const nb::list& samples, bool is_block, std::vector<int64_t> labels) {
    Loaded loaded;
    for (nb::handle sample : samples) {
      const bool encoded = nb::isinstance<nb::bytes>(sample);
      const HeldBytes held(sample);
      const DType dtype = encoded ? kUint8 : dtype_of(sample.attr("dtype"));
      const Shape shape = encoded ? Shape{held.bytes().size} : nb::cast<Shape>(sample.attr("shape"));
      ReleasedGil released;
      loaded.add_copy({Array::dense(held.data(), dtype, shape), encoded}, std::nullopt, *pool);
    }
    if (is_block) loaded.block = loaded.items.at(0).sample.array;
    loaded.block_labels = std::move(labels);
    ReleasedGil released;
    request.give_samples(std::move(loaded));
  }

  template <class Error>
  void give_error(nb::handle message) {
    request.give_error(std::make_exception_ptr(Error(to_file_system(message))));
  }
};

std::optional<OpenRequest> next_request(OwnedPipeline& pipeline, int64_t round) {
  while (std::optional<Request> request = pipeline.context().requests.pop(round)) {
    if (request->is_wanted()) return OpenRequest{std::move(*request), pipeline.context().staging};
  }
  return std::nullopt;
}

// The files of one dataset share a file system, so the first stands for all.
int64_t transfer_bytes(OwnedPipeline& pipeline) {
  return pipeline.context().storage->transfer_bytes(pipeline.context().catalog.path(0));
}

nb::dict take_tally(OwnedPipeline& pipeline) {
  const Tally tally = pipeline.context().monitor.take();
  nb::list skipped, trace;
  for (const auto& [id, reason] : tally.skipped) skipped.append(nb::make_tuple(id, from_file_system(reason)));
  for (const Event& event : tally.trace) {
    trace.append(nb::make_tuple(name(event.phase), event.thread, event.start_ns, event.duration_ns));
  }
  nb::dict fields = pipeline.counts_requests ? request_fields(tally) : nb::dict();
  fields["bytes_read"] = tally.bytes_read;
  fields["decoded_bytes"] = tally.decoded_bytes;
  fields["io_seconds"] = tally.io_ns * 1e-9;
  fields["open_latency"] = to_numpy(tally.open_latency);
  fields["read_latency"] = to_numpy(tally.read_latency);
  fields["skipped_count"] = tally.skipped_count;
  fields["skipped"] = skipped;
  fields["trace"] = trace;
  return fields;
}

nb::object oldest_activity(OwnedPipeline& pipeline) {
  const std::optional<Activity> activity = pipeline.context().monitor.oldest_activity();
  if (!activity) return nb::none();
  return nb::make_tuple(name(activity->phase), from_file_system(activity->path), activity->duration_ns * 1e-9);
}

}  // namespace

void bind_pipeline(nb::module_& module) {
  nb::class_<Memory>(module, "Memory", nb::type_slots(kMemorySlots));
  nb::class_<OpenStream>(module, "Stream")
      .def("wait", &OpenStream::wait)
      .def("take", &OpenStream::take)
      .def("ready", [](OpenStream& self) { return self.stream().ready(); })
      .def("close", [](OpenStream& self) { self.stream().close(); }, Released());
  nb::class_<ShardCursor>(module, "ShardCursor")
      .def_prop_ro("handle", &ShardCursor::handle)
      .def("stream_at",
           [](ShardCursor& self, uint32_t epoch, int64_t step) { return new OpenStream(self.stream_at(epoch, step)); });
  nb::class_<OpenRequest>(module, "Request")
      .def_prop_ro("span",
                   [](const OpenRequest& self) {
                     const Span& span = self.request.span;
                     return nb::make_tuple(span.file, span.first, span.count);
                   })
      .def_prop_ro("wants_layout", [](const OpenRequest& self) { return self.request.wants_layout; })
      .def_prop_ro("stored",
                   [](const OpenRequest& self) -> std::optional<Memory> {
                     const Extent& stored = self.request.stored;
                     return stored.owner ? std::optional(Memory{stored.owner, stored.bytes.size}) : std::nullopt;
                   })
      .def("give_layout",
           [](OpenRequest& self, Vector<int64_t> words, std::vector<int64_t> labels) {
             self.request.give_layout({words.data(), words.data() + words.size()}, std::move(labels));
           })
      .def("give_samples", &OpenRequest::give_samples)
      .def("give_data_error", &OpenRequest::give_error<DataError>)
      .def("give_storage_error", &OpenRequest::give_error<StorageError>)
      .def("give_failure", &OpenRequest::give_error<std::runtime_error>);
  nb::class_<OwnedPipeline>(module, "Pipeline")
      .def(nb::init<nb::object, const nb::dict&, int64_t>())
      .def("open", [](OwnedPipeline& self, uint32_t epoch, int64_t shard,
                      int64_t start_step) { return new OpenStream(self.get()->open(epoch, shard, start_step)); })
      .def("cursor", [](OwnedPipeline& self, int64_t shard) { return ShardCursor::create(self.get(), shard); })
      .def("batch_pool", [](OwnedPipeline& self) { return self.context().batches; })
      .def("request_round", [](OwnedPipeline& self) { return self.context().requests.round(); })
      .def("transfer_bytes", transfer_bytes, Released())
      .def("next_request", next_request, Released())
      .def("samples_read_ahead",
           [](OwnedPipeline& self, double sample_bytes) { return samples_read_ahead(self.context(), sample_bytes); })
      .def("take_tally", take_tally)
      .def("cpu_seconds", [](OwnedPipeline& self) { return self.get()->cpu_seconds(); })
      .def("oldest_activity", oldest_activity)
      .def("close", &OwnedPipeline::close);
}

}  // namespace dlio::python
