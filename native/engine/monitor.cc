#include "engine/monitor.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

namespace dlio {
namespace {

constexpr size_t kListedSkips = 1000;
constexpr size_t kTraceEventsInLane = 1 << 18;

size_t bucket(int64_t ns) {
  return std::min<size_t>(8 * std::log2(std::max<int64_t>(ns, 1)), std::tuple_size_v<Histogram> - 1);
}

int thread_id() {
  thread_local const int id = syscall(SYS_gettid);
  return id;
}

}  // namespace

const char* name(Phase phase) { return phase == Phase::kOpen ? "open" : phase == Phase::kRead ? "read" : "decode"; }

int64_t monotonic_ns() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

Monitor::Lane& Monitor::own_lane() { return lanes_[thread_id() % lanes_.size()]; }

Monitor::Scope::Scope(Monitor& monitor, Phase phase, const std::string& path)
    : lane_(monitor.own_lane()), tracing_(monitor.tracing_), phase_(phase), path_(path) {
  std::lock_guard lock(lane_.mutex);
  lane_.open_scopes.push_back(this);
  start_ns_ = monotonic_ns();
}

Monitor::Scope::~Scope() {
  const int64_t duration = monotonic_ns() - start_ns_;
  std::lock_guard lock(lane_.mutex);
  lane_.open_scopes.erase(std::find(lane_.open_scopes.begin(), lane_.open_scopes.end(), this));
  Tally& tally = lane_.tally;
  if (phase_ == Phase::kDecode) {
    tally.decoded_bytes += bytes;
  } else {
    tally.bytes_read += bytes;
    tally.io_ns += duration;
    ++(phase_ == Phase::kOpen ? tally.open_latency : tally.read_latency)[bucket(latency_ns.value_or(duration))];
  }
  if (tracing_ && tally.trace.size() < kTraceEventsInLane) {
    tally.trace.push_back({phase_, thread_id(), start_ns_, duration});
  }
}

void Monitor::count_decoded(int64_t bytes) {
  Lane& lane = own_lane();
  std::lock_guard lock(lane.mutex);
  lane.tally.decoded_bytes += bytes;
}

void Monitor::count_skipped(int64_t id, const std::string& reason) {
  Lane& lane = lanes_[0];
  std::lock_guard lock(lane.mutex);
  ++lane.tally.skipped_count;
  if (lane.tally.skipped.size() < kListedSkips) lane.tally.skipped.emplace_back(id, reason);
}

void RequestCounts::add(const RequestCounts& more) {
  sent += more.sent;
  retries += more.retries;
  throttled += more.throttled;
  backoff_ns += more.backoff_ns;
  received_bytes += more.received_bytes;
}

void Monitor::count_requests(const RequestCounts& counts, std::optional<int64_t> first_byte_ns) {
  Lane& lane = own_lane();
  std::lock_guard lock(lane.mutex);
  lane.tally.requests.add(counts);
  if (first_byte_ns) ++lane.tally.first_byte_latency[bucket(*first_byte_ns)];
}

Tally Monitor::take() {
  Tally total;
  for (Lane& lane : lanes_) {
    std::unique_lock lock(lane.mutex);
    const Tally part = std::exchange(lane.tally, {});
    lock.unlock();
    total.bytes_read += part.bytes_read;
    total.decoded_bytes += part.decoded_bytes;
    total.io_ns += part.io_ns;
    total.requests.add(part.requests);
    total.skipped_count += part.skipped_count;
    for (size_t i = 0; i < total.open_latency.size(); ++i) {
      total.open_latency[i] += part.open_latency[i];
      total.read_latency[i] += part.read_latency[i];
      total.first_byte_latency[i] += part.first_byte_latency[i];
    }
    total.skipped.insert(total.skipped.end(), part.skipped.begin(), part.skipped.end());
    total.trace.insert(total.trace.end(), part.trace.begin(), part.trace.end());
  }
  std::sort(total.trace.begin(), total.trace.end(),
            [](const Event& a, const Event& b) { return a.start_ns < b.start_ns; });
  return total;
}

std::optional<Activity> Monitor::oldest_activity() {
  std::optional<Activity> oldest;
  for (Lane& lane : lanes_) {
    std::lock_guard lock(lane.mutex);
    if (lane.open_scopes.empty()) continue;
    const Scope& scope = *lane.open_scopes.front();
    const int64_t duration = monotonic_ns() - scope.start_ns_;
    if (!oldest || duration > oldest->duration_ns) oldest = Activity{scope.phase_, scope.path_, duration};
  }
  return oldest;
}

}  // namespace dlio
