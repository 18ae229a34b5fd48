#include "engine/workers.h"

#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include <ctime>
#include <tuple>

namespace dlio {
namespace {

void serve(TaskQueue& queue, const char* name, int niceness) {
  pthread_setname_np(pthread_self(), name);
  std::ignore = nice(niceness);  // on Linux, of this thread alone
  // Signals must reach the thread that runs Python's handlers.
  sigset_t signals;
  sigemptyset(&signals);
  for (int number : {SIGINT, SIGTERM, SIGALRM, SIGUSR1, SIGUSR2}) sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  while (const auto task = queue.pop()) (*task)();
}

}  // namespace

Workers::Workers(std::shared_ptr<TaskQueue> queue, int count, const char* name, int niceness)
    : queue_(std::move(queue)) {
  workers_.reserve(count);
  try {
    for (int i = 0; i < count; ++i) {
      std::packaged_task<void()> work([queue = queue_, name, niceness] { serve(*queue, name, niceness); });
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
