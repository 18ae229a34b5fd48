// What an object store answered, and what a refusal means.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace dlio::s3 {

struct Answer {
  int status = 0;  // 0 until the status line has come
  int64_t content_length = -1;
  int64_t range_first = -1, range_last = -1, object_size = -1;  // from Content-Range
  std::string etag, date, bucket_region;
  std::string error_body;

  void add_header_line(std::string_view line);

  bool has_content() const { return status == 200 || status == 206; }
  bool is_throttled() const { return status == 503 || status == 429 || code() == "SlowDown"; }
  // Whether the same request may succeed later.
  bool may_pass() const;
  // The status and the error's code. The rest of an error's body may quote the credentials, and is never shown.
  std::string summary() const;
  // The setting that probably caused a refusal.
  std::string advice(const std::string& region, bool anonymous) const;
  std::string code() const;
};

}  // namespace dlio::s3
