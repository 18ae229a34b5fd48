// Tells whether a call waited for storage. Its duration cannot, since read threads often wait for a core.
#pragma once

#include <sys/resource.h>

#include "engine/monitor.h"

namespace dlio {

class WaitWatch {
 public:
  static constexpr int64_t kQuickestWaitNs = 5'000;

  // Since the watch was made, on the same thread.
  bool waited(int64_t bytes, int64_t calls = 1) const {
    const int64_t duration = monotonic_ns() - start_ns_;
    if (duration < kQuickestWaitNs) return false;
    const rusage now = usage();
    if (now.ru_nvcsw != start_.ru_nvcsw) return true;
    // Some sandboxes count no context switches, so a long call that was not preempted has waited too.
    return now.ru_nivcsw == start_.ru_nivcsw && duration > calls * kLongCallNs + bytes * kLongNsPerByte;
  }

 private:
#if defined(DLIO_SANITIZED)
  static constexpr int64_t kLongCallNs = 5'000'000;  // or no read would count as cached in the stress test
#else
  static constexpr int64_t kLongCallNs = 50'000;
#endif
  static constexpr int64_t kLongNsPerByte = 1;

  static rusage usage() {
    rusage counts{};
    getrusage(RUSAGE_THREAD, &counts);
    return counts;
  }

  rusage start_ = usage();
  int64_t start_ns_ = monotonic_ns();
};

}  // namespace dlio
