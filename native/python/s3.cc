// The engine's S3 client, for pipelines and for Python's own reads, which so share one retry policy.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "engine/s3/object.h"
#include "python/bindings.h"

namespace dlio::python {
namespace {

using namespace nb::literals;

constexpr int64_t kPartBytes = 8 << 20;

struct S3Client {
  const std::shared_ptr<s3::Client> client;
  const std::shared_ptr<Pool> pool = std::make_shared<Pool>(0, 16 << 20);
  Monitor monitor{false};  // of the reads through `open`
};

// A daemon thread that wants the GIL back after Python has ended is unwound, which nanobind turns into an abort.
// This parks it until the process is gone.
void take_gil(PyThreadState* state) {
  struct Parking {
    bool unwinding = true;
    ~Parking() {
      while (unwinding) pause();
    }
  } parking;
  PyEval_RestoreThread(state);
  parking.unwinding = false;
}

class S3Object {
 public:
  S3Object(S3Client& owner, nb::str url, int64_t first_bytes)
      : url_(std::move(url)),
        object_({owner.client, *owner.pool, owner.monitor, kPartBytes}, to_file_system(url_), std::nullopt,
                run_signal_handlers) {
    without_gil([&] { version = object_.version(std::max<int64_t>(first_bytes, 1)); });
  }

  void read_into(int64_t offset, nb::handle buffer) {
    const HeldBytes held(buffer, true);
    without_gil([&] { object_.read_into(offset, held.bytes().size, held.data()); });
  }

  nb::list read_ranges(const std::vector<std::pair<int64_t, int64_t>>& pairs) {
    std::vector<ByteRange> ranges;
    for (const auto& [offset, size] : pairs) ranges.push_back({offset, size});
    std::vector<Extent> extents;
    without_gil([&] { extents = object_.read_ranges(ranges); });
    nb::list pieces;
    for (const Extent& extent : extents) pieces.append(nb::bytes(extent.bytes.data, extent.bytes.size));
    return pieces;
  }

  s3::Object::Version version;

 private:
  // Returns true if one raised an exception, which then waits in the thread's state.
  static bool run_signal_handlers() {
    take_gil(released_);
    const bool raised = PyErr_CheckSignals();
    released_ = PyEval_SaveThread();
    return raised;
  }

  void without_gil(const std::function<void()>& read) {
    std::exception_ptr error;
    released_ = PyEval_SaveThread();
    try {
      read();
    } catch (...) {
      error = std::current_exception();
    }
    take_gil(released_);
    if (PyErr_Occurred()) throw nb::python_error();
    try {
      if (error) std::rethrow_exception(error);
    } catch (const s3::MissingObject&) {
      PyErr_SetObject(PyExc_FileNotFoundError, nb::make_tuple(ENOENT, "No such object", url_).ptr());
      throw nb::python_error();
    } catch (const DataError& cause) {
      fail(to_file_system(url_), ": ", cause.what(), ".");
    } catch (const StorageError& cause) {
      fail<StorageError>(to_file_system(url_), ": ", cause.what(), ".");
    }
  }

  inline static thread_local PyThreadState* released_ = nullptr;
  const nb::str url_;
  s3::Object object_;
};

}  // namespace

StorageFactory storage_factory_of(const nb::dict& settings) {
  const auto kind = nb::cast<std::string>(settings["kind"]);
  if (kind == "posix") return posix_storage;
  if (kind == "s3") return s3::storage_factory(nb::cast<S3Client&>(settings["client"]).client);
  fail<std::invalid_argument>("The engine has no store of the kind ", kind, ".");
}

nb::dict request_fields(const Tally& tally) {
  nb::dict fields;
  fields["requests"] = tally.requests.sent;
  fields["retries"] = tally.requests.retries;
  fields["throttled"] = tally.requests.throttled;
  fields["backoff_seconds"] = tally.requests.backoff_ns * 1e-9;
  fields["received_bytes"] = tally.requests.received_bytes;
  fields["first_byte_latency"] = to_numpy(tally.first_byte_latency);
  return fields;
}

void bind_s3(nb::module_& module) {
  nb::class_<S3Object>(module, "S3Object")
      .def_prop_ro("size", [](const S3Object& self) { return self.version.size; })
      .def_prop_ro("etag", [](const S3Object& self) { return from_file_system(self.version.etag).attr("strip")("\""); })
      .def_prop_ro("last_modified", [](const S3Object& self) { return from_file_system(self.version.last_modified); })
      .def("read_into", &S3Object::read_into)
      .def("read_ranges", &S3Object::read_ranges);
  nb::class_<S3Client>(module, "S3Client")
      .def(
          "__init__",
          [](S3Client* self, std::vector<std::pair<std::string, std::string>> endpoints, std::string region,
             bool path_style, nb::str ca_bundle, bool whole_url_keys, int max_attempts, double timeout_seconds,
             double backoff_seconds) {
            new (self) S3Client{std::make_shared<s3::Client>(
                s3::ClientSettings{endpoints, region, path_style, to_file_system(ca_bundle), whole_url_keys,
                                   max_attempts, timeout_seconds, backoff_seconds})};
          },
          "endpoints"_a, "region"_a, "path_style"_a, "ca_bundle"_a = "", "whole_url_keys"_a = false,
          "max_attempts"_a = 10, "timeout_seconds"_a = 60.0, "backoff_seconds"_a = 0.05)
      .def("set_credentials",
           [](S3Client& self, nb::str key, nb::str secret, nb::str token) {
             self.client->set_credentials({to_file_system(key), to_file_system(secret), to_file_system(token)});
           })
      .def(
          "open", [](S3Client& self, nb::str url, int64_t first_bytes) { return new S3Object(self, url, first_bytes); },
          nb::keep_alive<0, 1>())
      .def("take_tally", [](S3Client& self) { return request_fields(self.monitor.take()); });
}

}  // namespace dlio::python
