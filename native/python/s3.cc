#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "engine/s3/object.h"
#include "python/bindings.h"

namespace dlio::python {
namespace {

// A pipeline may outlive the interpreter, so it shares the client itself and not a Python object.
struct S3Client {
  const std::shared_ptr<s3::Client> client;
};

void construct(S3Client* self, std::vector<std::pair<std::string, std::string>> endpoints, std::string region,
               bool path_style, nb::str ca_bundle, bool whole_uri_keys, int max_attempts, double timeout_seconds) {
  new (self) S3Client{std::make_shared<s3::Client>(s3::ClientSettings{
      endpoints, region, path_style, to_file_system(ca_bundle), whole_uri_keys, max_attempts, timeout_seconds})};
}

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
  using namespace nb::literals;
  nb::class_<S3Client>(module, "S3Client", nb::is_weak_referenceable())
      .def("__init__", construct, "endpoints"_a, "region"_a, "path_style"_a, "ca_bundle"_a, "whole_uri_keys"_a,
           "max_attempts"_a, "timeout_seconds"_a)
      .def("set_credentials", [](S3Client& self, std::string key, std::string secret, std::string token) {
        self.client->set_credentials({key, secret, token});
      });
}

}  // namespace dlio::python
