#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <memory>
#include <thread>
#include <vector>

#include "engine/queue.h"

namespace dlio {

using TaskQueue = Queue<std::function<void()>>;

// How long closing waits for a thread that is inside a read, which may never return.
constexpr std::chrono::seconds kClosingPatience{2};

// kBulk threads get a normal thread's share of a core, but give way to any thread that wakes.
enum class Scheduling { kNormal, kBulk };

// Threads that serve a queue until it closes.
class Workers {
 public:
  Workers(std::shared_ptr<TaskQueue> queue, int count, const char* name, Scheduling scheduling);
  ~Workers() { stop(); }

  // Returns false if a thread was stuck, and was left behind.
  bool stop();
  double cpu_seconds();

 private:
  struct Worker {
    std::thread thread;
    std::future<void> ended;
  };

  std::shared_ptr<TaskQueue> queue_;
  std::vector<Worker> workers_;
};

}  // namespace dlio
