#include "engine/s3/client.h"

#include <fcntl.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "engine/errnos.h"
#include "engine/s3/libcurl.h"

namespace dlio::s3 {
namespace {

constexpr size_t kPartsAtOnce = 8;
// Only this many threads have several parts in flight, so that the sockets fit the usual limit of 1,024 files.
constexpr int kMostWideLeases = 16;
constexpr double kFirstBackoffSeconds = 0.05, kLongestBackoffSeconds = 5;  // as in storage/s3/client.py
// A thread that waits for a slow answer wakes this often. Each wake costs about a tenth of a small request.
constexpr int64_t kCancelCheckNs = 500'000'000;

// The jitter keeps clients that were throttled together from coming back together.
int64_t backoff_ns(int failures) {
  const double longest = std::min(std::ldexp(kFirstBackoffSeconds, std::min(failures - 1, 60)), kLongestBackoffSeconds);
  std::random_device random;
  return 1e9 * std::uniform_real_distribution<>(longest / 2, longest)(random);
}

// libcurl reports a lack of descriptors as a host that cannot be found or reached.
void check_descriptors() {
  const int descriptor = ::open("/", O_PATH | O_CLOEXEC);
  if (descriptor < 0 && errno == EMFILE) fail_with_errno("read", EMFILE);
  if (descriptor >= 0) ::close(descriptor);
}

// The fix for a failed transfer that no retry would mend, or null.
const char* lasting_advice(CURLcode code) {
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
      return "Set AWS_CA_BUNDLE to the store's CA certificate, and use the host name that its certificate has";
    case CURLE_URL_MALFORMAT:
    case CURLE_UNSUPPORTED_PROTOCOL:
      return "Check AWS_ENDPOINT_URL, the bucket's name and any proxy";
    default:
      return nullptr;
  }
}

}  // namespace

void fail_as_changed() {
  fail("it was replaced while it was being read: its ETag differs. Start again once nothing writes to it");
}

// Borrows connections to the endpoint whose turn it is.
class Client::Lease {
 public:
  Lease(Client& client, bool wants_wide) : client_(client) {
    std::lock_guard lock(client.mutex_);
    endpoint = client.turn_++ % client.endpoints_.size();
    wide_ = wants_wide && client.wide_leases_ < kMostWideLeases;
    if (idle().empty()) {
      const ClientSettings& settings = client.settings_;
      connections =
          std::make_unique<Connections>(wide_ ? kPartsAtOnce : 1, client.certificates_, settings.timeout_seconds * 1e9);
    } else {
      connections = std::move(idle().back());
      idle().pop_back();
    }
    client.wide_leases_ += wide_;
  }

  ~Lease() {
    connections->abandon_all();
    std::lock_guard lock(client_.mutex_);
    client_.wide_leases_ -= wide_;
    idle().push_back(std::move(connections));
  }

  size_t endpoint;
  std::unique_ptr<Connections> connections;

 private:
  std::vector<std::unique_ptr<Connections>>& idle() { return client_.endpoints_[endpoint].idle[wide_]; }

  Client& client_;
  bool wide_;
};

// One call of `get`.
class Client::Download {
 public:
  Download(Client& client, const std::string& url, Receiver& receiver, Monitor& monitor, const Cancelled& cancelled)
      : client_(client),
        settings_(client.settings_),
        url_(url),
        receiver_(receiver),
        monitor_(monitor),
        cancelled_(cancelled) {
    const size_t bucket_at = url.find("://") + 3, slash = std::min(url.find('/', bucket_at), url.size());
    bucket_ = encode_path(std::string_view(url).substr(bucket_at, slash - bucket_at));
    key_ = encode_path(std::string_view(url).substr(settings_.whole_uri_keys ? 0 : std::min(slash + 1, url.size())));
    // No wildcard certificate covers a name with a dot.
    bucket_in_path_ =
        settings_.path_style || bucket_.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != bucket_.npos;
    if (key_.empty()) fail("it names a bucket, not an object");
  }

  // Fetches the parts from `next` on. With one connection it fetches only one, since more may be free by then.
  const Part* run(const Part* next, const Part* end) {
    const Lease lease(client_, end - next > 1);
    Connections& connections = *lease.connections;
    if (connections.count() == 1) end = next + 1;
    std::vector<Slot> slots(connections.count());
    std::optional<Monitor::Scope> scope(std::in_place, monitor_, Phase::kRead, url_);
    for (int64_t unfinished = end - next; unfinished > 0;) {
      const int64_t now = monotonic_ns();
      if (cancelled_()) fail<StorageError>("its read was cancelled");
      int64_t wake_ns = now + kCancelCheckNs;
      for (size_t i = 0; i < slots.size(); ++i) {
        Slot& slot = slots[i];
        if (!slot.part && next != end) slot = {next++, lease.endpoint, now, now};
        if (slot.due_ns && *slot.due_ns <= now) {
          slot.due_ns.reset();
          connections.start(i, request_for(slot));
        }
        wake_ns = std::min(wake_ns, slot.due_ns.value_or(wake_ns));
      }
      connections.advance(ceil_div(wake_ns - now, 1'000'000), [&](size_t i, const Outcome& outcome) {
        if (!finish_attempt(slots[i], outcome)) return;
        scope->bytes = outcome.received_bytes;
        scope->latency_ns = monotonic_ns() - std::exchange(slots[i], {}).began_ns;
        if (--unfinished) scope.emplace(monitor_, Phase::kRead, url_);
      });
    }
    return end;
  }

 private:
  struct Slot {
    const Part* part = nullptr;
    size_t endpoint = 0;
    int64_t began_ns = 0;
    std::optional<int64_t> due_ns;  // when the next attempt starts, unless one is in flight
    int attempts = 0;
  };

  HttpGet request_for(const Slot& slot) {
    const Endpoint& endpoint = client_.endpoints_[slot.endpoint];
    const std::string host = bucket_in_path_ ? endpoint.host : bucket_ + '.' + endpoint.host;
    const std::string path = (bucket_in_path_ ? '/' + bucket_ : "") + '/' + key_;
    const Part* part = slot.part;
    HttpGet get{endpoint.scheme + host + path,
                endpoint.proxy,
                {"Host: " + host, "User-Agent: dlio_imagepipe"},
                [this, part](const Answer& answer) { return receiver_.accept(*part, answer); }};
    if (const int64_t size = part->destination.size) {
      get.headers.push_back("Range: bytes=" + std::to_string(part->offset) + '-' +
                            std::to_string(part->offset + size - 1));
    }
    if (const std::string etag = receiver_.expected_etag(); !etag.empty()) get.headers.push_back("If-Match: " + etag);
    client_.signer_.sign(host, path, get.headers);
    return get;
  }

  // Counts an attempt. Returns true if it succeeded, and else plans the next one or throws.
  bool finish_attempt(Slot& slot, const Outcome& outcome) {
    const Answer& answer = outcome.answer;
    RequestCounts counts{outcome.sends, outcome.sends - 1 + (slot.attempts > 0), answer.is_throttled(), 0,
                         outcome.received_bytes};
    monitor_.count_requests(counts, answer.has_content() ? std::optional(outcome.first_byte_ns) : std::nullopt);
    if (outcome.rejection) std::rethrow_exception(outcome.rejection);
    if (answer.has_content() && outcome.code == CURLE_OK) return true;

    slot.attempts += outcome.sends;
    answer.status < 300 ? throw_if_final(slot, outcome) : throw_if_final(slot, answer);
    counts = {};
    counts.backoff_ns = backoff_ns(slot.attempts);
    monitor_.count_requests(counts, std::nullopt);
    slot.due_ns = monotonic_ns() + counts.backoff_ns;
    slot.endpoint = (slot.endpoint + 1) % client_.endpoints_.size();
    return false;
  }

  void throw_if_final(const Slot& slot, const Outcome& outcome) {
    if (outcome.code == CURLE_OK) return throw_if_final(slot, outcome.answer);
    check_descriptors();
    const char* advice = lasting_advice(outcome.code);
    if (!advice && slot.attempts < settings_.max_attempts) return;
    give_up(slot, outcome.failure,
            advice
                ? advice
                : "The object may be sound, so it is never skipped. Check the store, AWS_ENDPOINT_URL and the network");
  }

  void throw_if_final(const Slot& slot, const Answer& answer) {
    if (answer.status == 404 && answer.code() == "NoSuchKey") fail("there is no such object (404 NoSuchKey)");
    if (answer.status == 412) fail_as_changed();
    if (answer.status == 416) fail<PastTheEnd>("it is truncated: it ends before byte ", slot.part->offset);
    if (answer.may_pass() && slot.attempts < settings_.max_attempts) return;
    give_up(slot, answer.summary(), answer.advice(settings_.region, client_.signer_.is_anonymous()));
  }

  [[noreturn]] void give_up(const Slot& slot, const std::string& cause, const std::string& advice) {
    const Endpoint& endpoint = client_.endpoints_[slot.endpoint];
    fail<StorageError>(
        "it cannot be read from ", endpoint.scheme, endpoint.host, endpoint.proxy.empty() ? "" : " through the proxy",
        slot.attempts > 1 ? " in " + std::to_string(slot.attempts) + " attempts" : "", " (", cause, "). ", advice);
  }

  Client& client_;
  const ClientSettings& settings_;
  const std::string& url_;
  Receiver& receiver_;
  Monitor& monitor_;
  const Cancelled& cancelled_;
  std::string bucket_, key_;
  bool bucket_in_path_;
};

// Processes start at different endpoints, so that their first requests spread too.
Client::Client(ClientSettings settings) : settings_(std::move(settings)), signer_(settings_.region), turn_(owner_) {
  libcurl();
  for (const auto& [url, proxy] : settings_.endpoints) {
    const size_t host_at = url.find("://") + 3;
    std::string scheme = url.substr(0, host_at), host = url.substr(host_at);
    const size_t port_at = std::min(host.rfind(':'), host.size());
    if (host.substr(port_at) == (scheme == "https://" ? ":443" : ":80")) host.erase(port_at);  // as botocore signs it
    if (scheme == "https://" && !certificates_) certificates_ = load_certificates(settings_.ca_bundle);
    endpoints_.push_back({scheme, host, proxy, {}});
  }
  if (endpoints_.empty()) fail<std::invalid_argument>("An object store needs an endpoint.");
}

Client::~Client() {
  if (getpid() != owner_) new auto(std::move(endpoints_));  // closing would end the parent's TLS sessions
}

void Client::check_process() const {
  if (getpid() != owner_)
    fail<std::runtime_error>("An object store's connections cannot be used after a fork. Open it again.");
}

void Client::set_credentials(Credentials credentials) {
  check_process();
  signer_.set_credentials(std::move(credentials));
}

void Client::get(const std::string& url, const std::vector<Part>& parts, Receiver& receiver, Monitor& monitor,
                 const Cancelled& cancelled) {
  check_process();
  Download download(*this, url, receiver, monitor, cancelled);
  for (const Part *next = parts.data(), *end = next + parts.size(); next != end;) next = download.run(next, end);
}

}  // namespace dlio::s3
