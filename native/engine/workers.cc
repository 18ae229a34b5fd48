#include "engine/workers.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <ctime>

namespace dlio {
namespace {

constexpr uint64_t kBulkSliceNs = 100'000'000;  // the longest that Linux takes

// The kernel's struct sched_attr, which glibc declares only since 2.41.
struct SchedulingAttributes {
  uint32_t size, policy;
  uint64_t flags;
  int32_t nice;
  uint32_t priority;
  uint64_t runtime, deadline, period;
};

// A SCHED_BATCH thread never preempts another when it wakes. Since Linux 6.12, a waking thread also preempts one with a
// longer time slice; older kernels ignore the slice. The niceness stays, and so does a policy that the user chose.
void schedule_as_bulk() {
  SchedulingAttributes attributes{};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 || attributes.policy != SCHED_OTHER) return;
  attributes.policy = SCHED_BATCH;
  attributes.runtime = kBulkSliceNs;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

void serve(TaskQueue& queue, const char* name, Scheduling scheduling) {
  pthread_setname_np(pthread_self(), name);
  if (scheduling == Scheduling::kBulk) schedule_as_bulk();
  // Signals must reach the thread that runs Python's handlers.
  sigset_t signals;
  sigemptyset(&signals);
  for (int number : {SIGINT, SIGTERM, SIGALRM, SIGUSR1, SIGUSR2}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  while (const auto task = queue.pop()) (*task)();
}

}  // namespace

Workers::Workers(std::shared_ptr<TaskQueue> queue, int count, const char* name, Scheduling scheduling)
    : queue_(std::move(queue)) {
  workers_.reserve(count);
  try {
    for (int i = 0; i < count; ++i) {
      std::packaged_task<void()> work([queue = queue_, name, scheduling] { serve(*queue, name, scheduling); });
      std::future<void> ended = work.get_future();
      workers_.push_back({std::thread(std::move(work)), std::move(ended)});
    }
  } catch (...) {
    stop();
    throw;
  }
}

bool Workers::stop() {
  queue_->close();
  const auto deadline = std::chrono::steady_clock::now() + kClosingPatience;
  bool all_ended = true;
  for (Worker& worker : workers_) {
    const bool ended = worker.ended.wait_until(deadline) == std::future_status::ready;
    ended ? worker.thread.join() : worker.thread.detach();
    all_ended &= ended;
  }
  workers_.clear();
  return all_ended;
}

double Workers::cpu_seconds() {
  double seconds = 0;
  for (Worker& worker : workers_) {
    clockid_t clock;
    timespec time;
    if (pthread_getcpuclockid(worker.thread.native_handle(), &clock) == 0 && clock_gettime(clock, &time) == 0) {
      seconds += time.tv_sec + time.tv_nsec * 1e-9;
    }
  }
  return seconds;
}

}  // namespace dlio
