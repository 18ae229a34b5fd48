#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>

namespace dlio {

// The untimed wait would bind us to GCC 12's libstdc++, which RHEL 9 and many conda environments lack.
template <class Condition>
void await(std::condition_variable& changed, std::unique_lock<std::mutex>& lock, const Condition& holds) {
  while (!holds()) changed.wait_for(lock, std::chrono::hours(1));
}

template <class T>
class Queue {
 public:
  // `last_act`: the caller has nothing slow left to do. If it serves this queue it will take the item itself, which
  // spares a warm read the two context switches that would double its cost.
  void push(T item, bool last_act = false) {
    {
      std::lock_guard lock(mutex_);
      if (closed_) return;
      items_.push_back(std::move(item));
    }
    if (last_act && unclaimed_return_ == this) {
      unclaimed_return_ = nullptr;
    } else {
      changed_.notify_one();
    }
  }

  void push_first(T item) {
    std::unique_lock lock(mutex_);
    if (closed_) return;
    items_.push_front(std::move(item));
    lock.unlock();
    changed_.notify_one();
  }

  // Waits for an item. Nothing: the queue was closed, or the given round is over.
  std::optional<T> pop(std::optional<int64_t> round = std::nullopt) {
    std::unique_lock lock(mutex_);
    const auto is_over = [&] { return closed_ || (round && *round != round_); };
    await(changed_, lock, [&] { return is_over() || !items_.empty(); });
    if (is_over()) return std::nullopt;
    T item = std::move(items_.front());
    items_.pop_front();
    unclaimed_return_ = this;
    return item;
  }

  // Rounds tell consumers when to drop what they keep between items. Nothing: the queue was closed.
  std::optional<int64_t> round() {
    std::lock_guard lock(mutex_);
    return closed_ ? std::nullopt : std::optional(round_);
  }

  void end_round() {
    std::lock_guard lock(mutex_);
    ++round_;
    changed_.notify_all();
  }

  void close() {
    std::deque<T> dropped;  // destroyed after the lock is released
    std::lock_guard lock(mutex_);
    closed_ = true;
    dropped.swap(items_);
    changed_.notify_all();
  }

 private:
  // The queue to which this thread will come back, until an item counts on that.
  inline static thread_local const Queue* unclaimed_return_ = nullptr;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<T> items_;
  int64_t round_ = 0;
  bool closed_ = false;
};

}  // namespace dlio
