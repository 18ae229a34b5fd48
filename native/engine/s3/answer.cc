#include "engine/s3/answer.h"

#include <strings.h>

#include <algorithm>
#include <charconv>
#include <initializer_list>

namespace dlio::s3 {
namespace {

// The number after the first `mark`, or -1.
int64_t number_after(std::string_view text, std::string_view mark) {
  int64_t number = -1;
  const size_t at = text.find(mark);
  if (at != text.npos) std::from_chars(text.data() + at + mark.size(), text.data() + text.size(), number);
  return number;
}

// The text of an XML element that holds one word.
std::string word_in(const std::string& body, const std::string& tag) {
  const size_t at = body.find(tag);
  if (at == body.npos) return "";
  const auto first = body.begin() + at + tag.size();
  return {first, std::find_if(first, body.end(), [](uint8_t byte) { return !isalnum(byte) && byte != '-'; })};
}

bool is_among(const std::string& code, std::initializer_list<const char*> codes) {
  return std::find(codes.begin(), codes.end(), code) != codes.end();
}

bool is_expiry(const std::string& code) { return is_among(code, {"ExpiredToken", "TokenRefreshRequired"}); }

}  // namespace

void Answer::add_header_line(std::string_view line) {
  if (line.substr(0, 5) == "HTTP/") {
    *this = {};  // an interim answer may have come first
    status = number_after(line, " ");
    return;
  }
  const size_t colon = line.find(':');
  if (colon == line.npos) return;
  std::string_view value = line.substr(colon + 1);
  value.remove_prefix(std::min(value.find_first_not_of(" \t"), value.size()));
  value = value.substr(0, value.find_last_not_of(" \t\r\n") + 1);
  const auto is = [&](std::string_view name) {
    return colon == name.size() && !strncasecmp(&line[0], &name[0], colon);
  };
  if (is("content-length")) content_length = number_after(value, "");
  if (is("etag")) etag = value;
  if (is("date")) date = value;
  if (is("x-amz-bucket-region")) bucket_region = value;
  if (is("content-range")) {
    range_first = number_after(value, " ");
    range_last = number_after(value, "-");
    object_size = number_after(value, "/");
  }
}

std::string Answer::code() const { return word_in(error_body, "<Code>"); }

// An expired token passes once Python has handed over a new one.
bool Answer::may_pass() const {
  return status == 500 || status == 502 || status == 504 || status == 408 || is_throttled() ||
         code() == "RequestTimeout" || is_expiry(code());
}

std::string Answer::summary() const { return std::to_string(status) + (code().empty() ? "" : " " + code()); }

std::string Answer::advice(const std::string& region, bool anonymous) const {
  const std::string error = code(),
                    true_region = bucket_region.empty() ? word_in(error_body, "<Region>") : bucket_region;
  if (is_throttled()) return "The store is throttling: lower reader.read_threads, or raise storage.max_attempts";
  if (is_expiry(error)) return "The credentials have expired: renew them, or use a profile that renews itself";
  if (may_pass()) return "Check the store, or raise storage.max_attempts";
  if (!true_region.empty() && true_region != region) {
    return "The bucket is in the region " + true_region + ", not in " + region + ": set AWS_REGION=" + true_region;
  }
  if (status / 100 == 3 || error == "AuthorizationHeaderMalformed") {
    return "The bucket is not at this endpoint, or not in the region " + region +
           ": check AWS_REGION and AWS_ENDPOINT_URL";
  }
  if (error == "NoSuchBucket") return "There is no such bucket: check its name, and AWS_ENDPOINT_URL";
  if (error == "RequestTimeTooSkewed") {
    return "This host's clock differs from the store's" + (date.empty() ? "" : ", which shows " + date) +
           ": set it right";
  }
  if (error == "InvalidAccessKeyId")
    return "The store does not know the access key: check AWS_ACCESS_KEY_ID or AWS_PROFILE";
  if (error == "SignatureDoesNotMatch") return "The secret key is wrong: check AWS_SECRET_ACCESS_KEY or AWS_PROFILE";
  if (error == "InvalidToken") return "The session token is wrong: check AWS_SESSION_TOKEN";
  if (error == "InvalidObjectState") return "The object is archived: restore it first";
  if (status == 401 || status == 403) {
    return anonymous ? "The request was anonymous: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
                     : "These credentials may not read it: check the bucket's policy, and that the object exists";
  }
  return "Check that AWS_ENDPOINT_URL names an S3 server";
}

}  // namespace dlio::s3
