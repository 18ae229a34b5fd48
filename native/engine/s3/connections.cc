#include "engine/s3/connections.h"

#include <algorithm>
#include <optional>
#include <system_error>
#include <utility>

#include "engine/errors.h"
#include "engine/monitor.h"
#include "engine/s3/libcurl.h"

namespace dlio::s3 {
namespace {

constexpr size_t kErrorBodyBytes = 4096;
constexpr long kReceiveBytes = 256 << 10;  // for each recv; libcurl's default of 16 KiB costs many more calls

CURLcode trust(CURL*, void* tls_context, void* store) {
  libcurl().trust_store(tls_context, store);
  return CURLE_OK;
}

}  // namespace

Certificates load_certificates(const std::string& path) {
  const Certificates store(libcurl().store_new(), libcurl().store_free);
  if (!store || !libcurl().store_load(store.get(), path.c_str(), nullptr)) {
    fail<StorageError>(path, " holds no PEM certificates. Check storage.ca_bundle and AWS_CA_BUNDLE.");
  }
  return store;
}

struct Connections::Transfer {
  Transfer(Certificates certificates_, int64_t timeout_ns) : certificates(std::move(certificates_)) {
    if (!easy) throw std::bad_alloc();
    set(CURLOPT_HEADERFUNCTION, &call<&Transfer::on_header>);
    set(CURLOPT_HEADERDATA, this);
    set(CURLOPT_WRITEFUNCTION, &call<&Transfer::on_body>);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_ERRORBUFFER, details);
    set(CURLOPT_BUFFERSIZE, kReceiveBytes);
    set(CURLOPT_CONNECTTIMEOUT_MS, long(timeout_ns / 1'000'000));
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_TCP_KEEPALIVE, 1L);
    set(CURLOPT_HTTP_VERSION, long(CURL_HTTP_VERSION_1_1));  // HTTP/2 would put all parts on one connection
    set(CURLOPT_PATH_AS_IS, 1L);                             // a key may hold "/../"
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_NOPROXY, "");  // the caller has chosen the proxy, so the environment has no say
    if (!certificates) return;
    set(CURLOPT_SSL_CTX_FUNCTION, &trust);
    set(CURLOPT_SSL_CTX_DATA, certificates.get());
    set(CURLOPT_CAINFO, static_cast<char*>(nullptr));
    set(CURLOPT_CAPATH, static_cast<char*>(nullptr));
  }
  ~Transfer() { libcurl().easy_cleanup(easy); }

  template <class Value>
  void set(CURLoption option, Value value) {
    libcurl().easy_setopt(easy, option, value);
  }

  long info(CURLINFO what) const {
    long value = 0;
    libcurl().easy_getinfo(easy, what, &value);
    return value;
  }

  // No exception may pass through libcurl. Taking fewer bytes than it offers ends the transfer.
  template <bool (Transfer::*method)(std::string_view)>
  static size_t call(char* data, size_t, size_t size, void* self) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    try {
      transfer.heard_ns = monotonic_ns();
      return (transfer.*method)({data, size}) ? size : 0;
    } catch (...) {
      transfer.outcome.rejection = std::current_exception();
      return 0;
    }
  }

  bool on_header(std::string_view line) {
    if (!outcome.answer.status) outcome.first_byte_ns = heard_ns - began_ns;
    outcome.answer.add_header_line(line);
    if ((line == "\r\n" || line == "\n") && outcome.answer.has_content()) destination = get.accept(outcome.answer);
    return true;
  }

  bool on_body(std::string_view piece) {
    if (!outcome.answer.has_content()) {
      outcome.answer.error_body += piece;
      return outcome.answer.error_body.size() < kErrorBodyBytes;
    }
    const int64_t at = outcome.received_bytes, until = outcome.received_bytes += piece.size();
    if (!destination || until > destination->size) return false;
    if (at < destination->kept)
      std::copy_n(piece.data(), std::min(until, destination->kept) - at, destination->to + at);
    return true;
  }

  void conclude(CURLcode code) {
    const bool is_whole = destination && outcome.received_bytes == destination->size;
    outcome.code = code == CURLE_OK && outcome.answer.has_content() && !is_whole ? CURLE_PARTIAL_FILE : code;
    outcome.sends = std::max<int>(info(CURLINFO_REQUEST_SIZE) / header_bytes, 1);
    if (outcome.code == CURLE_OK) return;
    // libcurl's longer text can quote a proxy's password, so it is shown only for certificates.
    const bool has_details = code == CURLE_PEER_FAILED_VERIFICATION && *details;
    outcome.failure = has_details ? details : libcurl().easy_strerror(outcome.code);
    if (destination) {
      outcome.failure +=
          ", after " + std::to_string(outcome.received_bytes) + " of " + std::to_string(destination->size) + " bytes";
    } else if (const int number = info(CURLINFO_OS_ERRNO)) {
      outcome.failure += ", " + std::generic_category().message(number);
    }
  }

  const Certificates certificates;
  CURL* const easy = libcurl().easy_init();
  char details[CURL_ERROR_SIZE] = "";
  bool is_running = false;
  HttpGet get;
  std::vector<curl_slist> header_list;
  int64_t header_bytes = 0;  // nearly the size of the request
  int64_t began_ns = 0, heard_ns = 0;
  std::optional<Destination> destination;
  Outcome outcome;
};

Connections::Connections(size_t count, const Certificates& certificates, int64_t timeout_ns) : timeout_ns_(timeout_ns) {
  while (transfers_.size() < count) transfers_.push_back(std::make_unique<Transfer>(certificates, timeout_ns));
  if (!(multi_ = libcurl().multi_init())) throw std::bad_alloc();
  libcurl().multi_setopt(multi_, CURLMOPT_MAXCONNECTS, long(count + 1));  // one more, for a retry at another endpoint
}

Connections::~Connections() {
  abandon_all();
  libcurl().multi_cleanup(multi_);
}

void Connections::start(size_t slot, HttpGet get) {
  Transfer& transfer = *transfers_[slot];
  transfer.get = std::move(get);
  transfer.outcome = {};
  transfer.destination.reset();
  transfer.header_bytes = transfer.get.url.size() - transfer.get.url.find('/', sizeof "https://");
  std::vector<curl_slist>& list = transfer.header_list;
  list.resize(transfer.get.headers.size());
  for (size_t i = 0; i < list.size(); ++i) {
    list[i] = {transfer.get.headers[i].data(), i + 1 < list.size() ? &list[i + 1] : nullptr};
    transfer.header_bytes += transfer.get.headers[i].size();
  }
  transfer.set(CURLOPT_HTTPHEADER, list.data());
  transfer.set(CURLOPT_URL, transfer.get.url.c_str());
  transfer.set(CURLOPT_PROXY, transfer.get.proxy.c_str());
  transfer.began_ns = transfer.heard_ns = monotonic_ns();
  if (libcurl().multi_add_handle(multi_, transfer.easy)) throw std::bad_alloc();
  transfer.is_running = true;
}

void Connections::advance(int wait_ms, const std::function<void(size_t, const Outcome&)>& on_end) {
  const Libcurl& curl = libcurl();
  bool any_ended = false;
  const auto end = [&](size_t slot, CURLcode code) {
    stop(*transfers_[slot]);
    transfers_[slot]->conclude(code);
    any_ended = true;
    on_end(slot, transfers_[slot]->outcome);
  };
  int left;
  const int64_t polled_ns = monotonic_ns();
  if (curl.multi_perform(multi_, &left)) throw std::bad_alloc();
  while (const CURLMsg* message = curl.multi_info_read(multi_, &left)) {
    size_t slot = 0;
    while (transfers_[slot]->easy != message->easy_handle) ++slot;
    end(slot, message->data.result);
  }
  for (size_t slot = 0; slot < count(); ++slot) {
    const Transfer& transfer = *transfers_[slot];
    if (transfer.is_running && polled_ns - transfer.heard_ns > timeout_ns_) end(slot, CURLE_OPERATION_TIMEDOUT);
  }
  curl_waitfd none{-1, 0, 0};  // with no descriptor at all, as during a back-off, libcurl would not wait
  if (!any_ended) curl.multi_wait(multi_, &none, 1, wait_ms, nullptr);
}

void Connections::stop(Transfer& transfer) {
  if (std::exchange(transfer.is_running, false)) libcurl().multi_remove_handle(multi_, transfer.easy);
}

void Connections::abandon_all() {
  for (const auto& transfer : transfers_) stop(*transfer);
}

}  // namespace dlio::s3
