// Counts what the engine's threads do, where they do it.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace dlio {

enum class Phase { kOpen, kRead, kDecode };
const char* name(Phase phase);

int64_t monotonic_ns();

// Bucket i counts times from 2^(i/8) up to 2^((i+1)/8) ns, as in dlio_imagepipe/loaders/base.py.
using Histogram = std::array<int64_t, 44 * 8>;

struct Event {
  Phase phase;
  int thread;
  int64_t start_ns;
  int64_t duration_ns;
};

// Of an object store.
struct RequestCounts {
  int64_t sent = 0;  // with every attempt
  int64_t retries = 0;
  int64_t throttled = 0;
  int64_t backoff_ns = 0;
  int64_t received_bytes = 0;

  void add(const RequestCounts& more);
};

struct Tally {
  int64_t bytes_read = 0;
  int64_t decoded_bytes = 0;
  int64_t io_ns = 0;
  Histogram open_latency{}, read_latency{};
  RequestCounts requests;
  Histogram first_byte_latency{};  // of the answers that have content
  int64_t skipped_count = 0;
  std::vector<std::pair<int64_t, std::string>> skipped;
  std::vector<Event> trace;
};

struct Activity {
  Phase phase;
  std::string path;
  int64_t duration_ns;
};

class Monitor {
  struct Lane;

 public:
  // Times one open, read or decode, and shows it to the watchdog meanwhile.
  class Scope {
   public:
    Scope(Monitor& monitor, Phase phase, const std::string& path);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

    int64_t bytes = 0;  // read, or decoded
    // For a read that overlapped others of its thread, and so began before its scope.
    std::optional<int64_t> latency_ns;

   private:
    friend class Monitor;
    Lane& lane_;
    const bool tracing_;
    const Phase phase_;
    const std::string& path_;
    int64_t start_ns_;
  };

  explicit Monitor(bool tracing) : tracing_(tracing) {}

  // For samples that needed no decoding.
  void count_decoded(int64_t bytes);
  void count_skipped(int64_t id, const std::string& reason);
  void count_requests(const RequestCounts& counts, std::optional<int64_t> first_byte_ns);
  Tally take();
  std::optional<Activity> oldest_activity();

 private:
  // Threads count in different lanes, so that they seldom share a lock or a cache line.
  struct alignas(64) Lane {
    std::mutex mutex;
    Tally tally;
    std::vector<const Scope*> open_scopes;  // oldest first
  };

  Lane& own_lane();

  const bool tracing_;
  std::array<Lane, 16> lanes_;
};

}  // namespace dlio
