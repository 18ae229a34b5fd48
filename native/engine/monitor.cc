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
constexpr size_t kTraceEvents = 1 << 20;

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

Monitor::Scope::Scope(Monitor& monitor, Phase phase, const std::string& path)
    : monitor_(monitor), phase_(phase), path_(path) {
  std::lock_guard lock(monitor_.mutex_);
  monitor_.open_scopes_.push_back(this);
  start_ns_ = monotonic_ns();
}

Monitor::Scope::~Scope() {
  const int64_t duration = monotonic_ns() - start_ns_;
  std::lock_guard lock(monitor_.mutex_);
  auto& scopes = monitor_.open_scopes_;
  scopes.erase(std::find(scopes.begin(), scopes.end(), this));
  Tally& tally = monitor_.tally_;
  if (phase_ == Phase::kDecode) {
    tally.decoded_bytes += bytes;
  } else {
    tally.bytes_read += bytes;
    tally.io_ns += duration;
    ++(phase_ == Phase::kOpen ? tally.open_latency : tally.read_latency)[bucket(duration)];
  }
  if (monitor_.tracing_ && tally.trace.size() < kTraceEvents) {
    tally.trace.push_back({phase_, thread_id(), start_ns_, duration});
  }
}

void Monitor::count_skipped(int64_t id, const std::string& reason) {
  std::lock_guard lock(mutex_);
  ++tally_.skipped_count;
  if (tally_.skipped.size() < kListedSkips) tally_.skipped.emplace_back(id, reason);
}

Tally Monitor::take() {
  std::lock_guard lock(mutex_);
  return std::exchange(tally_, {});
}

std::optional<Activity> Monitor::oldest_activity() {
  std::lock_guard lock(mutex_);
  if (open_scopes_.empty()) return std::nullopt;
  const Scope& oldest = *open_scopes_.front();
  return Activity{oldest.phase_, oldest.path_, monotonic_ns() - oldest.start_ns_};
}

}  // namespace dlio
