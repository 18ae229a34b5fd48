#include "engine/s3/signer.h"

#include <ctime>

#include "engine/errors.h"
#include "engine/s3/libcurl.h"

namespace dlio::s3 {
namespace {

constexpr size_t kDigestBytes = 32;
constexpr char kEmptyBodyHash[] = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

uint8_t* bytes_of(std::string& text) { return reinterpret_cast<uint8_t*>(text.data()); }

std::string sha256(std::string_view text) {
  std::string digest(kDigestBytes, 0);
  if (!libcurl().sha256(text.data(), text.size(), bytes_of(digest))) fail<StorageError>("OpenSSL refuses SHA-256");
  return digest;
}

std::string hmac(std::string_view key, std::string_view text) {
  std::string digest(kDigestBytes, 0);
  const Libcurl& library = libcurl();
  if (!library.hmac(library.sha256_method, key.data(), key.size(), text.data(), text.size(), bytes_of(digest), {})) {
    fail<StorageError>("OpenSSL refuses HMAC-SHA256");
  }
  return digest;
}

std::string hex(std::string_view digest) {
  std::string text;
  for (uint8_t byte : digest) text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  return text;
}

std::string utc_now() {
  const time_t seconds = time(nullptr);
  tm fields;
  char text[32];
  return {text, strftime(text, sizeof text, "%Y%m%dT%H%M%SZ", gmtime_r(&seconds, &fields))};
}

}  // namespace

std::string encode_path(std::string_view path) {
  std::string encoded;
  for (uint8_t byte : path) {
    const bool is_alphanumeric = (byte >= '0' && byte <= '9') || ((byte | 32) >= 'a' && (byte | 32) <= 'z');
    if (is_alphanumeric || std::string_view("-._~/").find(byte) != std::string_view::npos) {
      encoded += byte;
    } else {
      encoded += {'%', "0123456789ABCDEF"[byte >> 4], "0123456789ABCDEF"[byte & 15]};
    }
  }
  return encoded;
}

void Signer::set_credentials(Credentials credentials) {
  std::lock_guard lock(mutex_);
  credentials_ = std::move(credentials);
  day_.clear();
}

bool Signer::is_anonymous() {
  std::lock_guard lock(mutex_);
  return credentials_.key.empty();
}

void Signer::sign(const std::string& host, const std::string& path, std::vector<std::string>& headers) {
  const std::string now = utc_now(), day = now.substr(0, 8);
  std::unique_lock lock(mutex_);
  if (credentials_.key.empty()) return;
  if (day != day_) {
    day_key_ = hmac(hmac(hmac(hmac("AWS4" + credentials_.secret, day), region_), "s3"), "aws4_request");
    day_ = day;
  }
  const std::string key = credentials_.key, token = credentials_.token, day_key = day_key_;
  lock.unlock();

  std::string names = "host", request = "GET\n" + path + "\n\nhost:" + host + '\n';
  const auto add = [&](const std::string& name, const std::string& value) {  // in the order of their names
    names += ';' + name;
    request += name + ':' + value + '\n';
    headers.push_back(name + ": " + value);
  };
  add("x-amz-content-sha256", kEmptyBodyHash);
  add("x-amz-date", now);
  if (!token.empty()) add("x-amz-security-token", token);
  request += '\n' + names + '\n' + kEmptyBodyHash;

  const std::string scope = day + '/' + region_ + "/s3/aws4_request";
  const std::string signature = hmac(day_key, "AWS4-HMAC-SHA256\n" + now + '\n' + scope + '\n' + hex(sha256(request)));
  headers.push_back("Authorization: AWS4-HMAC-SHA256 Credential=" + key + '/' + scope + ", SignedHeaders=" + names +
                    ", Signature=" + hex(signature));
}

}  // namespace dlio::s3
