// Signed, ranged GETs with retries. The calling thread does all the work, so its CPU time is the cost of the reads.
#pragma once

#include <unistd.h>

#include "engine/s3/connections.h"
#include "engine/s3/signer.h"
#include "engine/storage.h"

namespace dlio::s3 {

struct ClientSettings {
  std::vector<std::pair<std::string, std::string>> endpoints;  // scheme://host[:port], and its proxy or nothing
  std::string region;
  bool path_style;        // else the bucket is in the host's name, where it can be
  std::string ca_bundle;  // the file of trusted certificates
  bool whole_uri_keys;    // keys begin with s3://bucket/, as DLIO writes them
  int max_attempts;
  double timeout_seconds;  // of silence
};

// One GET, with its retries. A size of 0 asks for the whole object.
struct Part {
  int64_t offset;
  Destination destination;
};

// The reader of one object.
class Receiver {
 public:
  virtual ~Receiver() = default;
  // The ETag that the object must have, or empty.
  virtual std::string expected_etag() const = 0;
  // Checks an answer's headers, and says where its body goes.
  virtual Destination accept(const Part& part, const Answer& answer) = 0;
};

// The store has no byte of a part.
struct PastTheEnd : DataError {
  using DataError::DataError;
};

[[noreturn]] void fail_as_changed();

// Several threads and pipelines may share one, but not several processes.
class Client {
 public:
  explicit Client(ClientSettings settings);
  ~Client();

  void set_credentials(Credentials credentials);
  // Fetches the parts of the object at s3://bucket/key, several at once.
  void get(const std::string& url, const std::vector<Part>& parts, Receiver& receiver, Monitor& monitor,
           const Cancelled& cancelled);

 private:
  class Lease;
  class Download;

  struct Endpoint {
    std::string scheme, host, proxy;
    // Idle sets of one connection, and of several. The last was used last.
    std::vector<std::unique_ptr<Connections>> idle[2];
  };

  void check_process() const;

  const ClientSettings settings_;
  const pid_t owner_ = getpid();
  Signer signer_;
  Certificates certificates_;  // null if no endpoint uses TLS
  std::vector<Endpoint> endpoints_;
  std::mutex mutex_;  // guards the idle sets and the next two
  size_t turn_;
  int wide_leases_ = 0;
};

}  // namespace dlio::s3
