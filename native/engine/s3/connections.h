// A few kept-alive HTTP connections, which one thread at a time drives. It knows nothing of signing or retrying.
#pragma once

#include <curl/curl.h>

#include <exception>
#include <functional>
#include <memory>
#include <vector>

#include "engine/s3/answer.h"

namespace dlio::s3 {

// Where a body of `size` bytes goes. All of it is fetched, and the first `kept` bytes are stored.
struct Destination {
  int64_t size = 0;
  int64_t kept = 0;
  uint8_t* to = nullptr;
};

struct HttpGet {
  std::string url, proxy;
  std::vector<std::string> headers;
  // Called when the headers of an answer with content have come. What it throws ends the transfer.
  std::function<Destination(const Answer&)> accept;
};

struct Outcome {
  Answer answer;
  CURLcode code = CURLE_OK;
  std::string failure;           // why `code` is not OK
  std::exception_ptr rejection;  // from `accept`
  int sends = 1;                 // libcurl sends a request again by itself if a kept connection dies without a word
  int64_t first_byte_ns = 0;
  int64_t received_bytes = 0;
};

// The authorities that are trusted. libcurl would parse their file again for each connection.
using Certificates = std::shared_ptr<void>;
Certificates load_certificates(const std::string& path);

class Connections {
 public:
  // A transfer fails when it has been silent for `timeout_ns`.
  Connections(size_t count, const Certificates& certificates, int64_t timeout_ns);
  ~Connections();

  size_t count() const { return transfers_.size(); }
  void start(size_t slot, HttpGet get);
  // Moves bytes, and reports each transfer that has ended. If none has, it waits for the network, at most this long.
  void advance(int wait_ms, const std::function<void(size_t slot, const Outcome&)>& on_end);
  void abandon_all();

 private:
  struct Transfer;

  void stop(Transfer& transfer);

  const int64_t timeout_ns_;
  std::vector<std::unique_ptr<Transfer>> transfers_;
  CURLM* multi_;
};

}  // namespace dlio::s3
