// AWS Signature Version 4, for a GET with no query. libcurl's own signing is wrong for S3 before version 8.
#pragma once

#include <mutex>
#include <string>
#include <string_view>
#include <vector>

namespace dlio::s3 {

struct Credentials {
  std::string key, secret, token;  // without a key, requests are anonymous
};

// Percent-encodes every byte but the unreserved ones and the slash.
std::string encode_path(std::string_view path);

// Several threads may use it at once.
class Signer {
 public:
  explicit Signer(std::string region) : region_(std::move(region)) {}

  void set_credentials(Credentials credentials);
  bool is_anonymous();
  // Appends the header lines that authorize the request now. `path` is encoded.
  void sign(const std::string& host, const std::string& path, std::vector<std::string>& headers);

 private:
  const std::string region_;
  std::mutex mutex_;
  Credentials credentials_;
  std::string day_, day_key_;  // the signing key is derived once a day
};

}  // namespace dlio::s3
