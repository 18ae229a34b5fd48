#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace dlio::python {

// Releases the GIL for a scope. Before 3.14, an exiting Python ends a daemon thread that asks for the GIL by unwinding
// its stack, which aborts the process inside a destructor. Such a thread sleeps here until the process has ended.
class ReleasedGil {
 public:
  ReleasedGil() = default;
  ReleasedGil(const ReleasedGil&) = delete;
  ~ReleasedGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) pause();
    }
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace dlio::python
