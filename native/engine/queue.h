#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>

namespace dlio {

// The wait is timed because the untimed one needs GCC 12's libstdc++, which RHEL 9 and many conda environments lack.
template <class Condition>
void await(std::condition_variable& changed, std::unique_lock<std::mutex>& lock, const Condition& holds) {
  while (!holds()) changed.wait_for(lock, std::chrono::hours(1));
}

template <class T>
class Queue {
 public:
  // `caller_pops_next` says that the caller has nothing slow left to do. If it is one of this queue's workers, it will
  // pop the item itself, so no thread is woken. The two context switches would double the cost of a cached read.
  void push(T item, bool caller_pops_next = false) {
    {
      std::lock_guard lock(mutex_);
      if (closed_) return;
      items_.push_back(std::move(item));
    }
    if (caller_pops_next && will_pop_from_ == this) {
      will_pop_from_ = nullptr;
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

  // Waits for an item. Returns nothing once the queue is closed, or the given round is over.
  std::optional<T> pop(std::optional<int64_t> round = std::nullopt) {
    std::unique_lock lock(mutex_);
    const auto is_over = [&] { return closed_ || (round && *round != round_); };
    await(changed_, lock, [&] { return is_over() || !items_.empty(); });
    if (is_over()) return std::nullopt;
    T item = std::move(items_.front());
    items_.pop_front();
    will_pop_from_ = this;
    return item;
  }

  // The end of a round tells consumers to close the files that they keep open. Returns nothing once closed.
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
  // The queue that this thread works for. It is cleared once a push has skipped its wake-up, because the thread pops
  // only one item: a second push without a wake-up could leave its item waiting beside idle workers.
  inline static thread_local const Queue* will_pop_from_ = nullptr;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<T> items_;
  int64_t round_ = 0;
  bool closed_ = false;
};

}  // namespace dlio
