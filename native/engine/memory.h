#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

namespace dlio {

constexpr int64_t kLeastAlignment = 4096;  // of every allocation
constexpr int64_t kLineBytes = 64;         // of a cache
constexpr int64_t kHugePageBytes = 2 << 20;

// The system's page size: 4 KiB on x86-64, and often 64 KiB on Arm and POWER.
int64_t page_bytes();

// Memory that is zero at first. Its start and size are multiples of `alignment`, a power of two of at most a page.
class Allocation {
 public:
  explicit Allocation(int64_t bytes, int64_t alignment = kLeastAlignment);
  ~Allocation();
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;

  uint8_t* data() const { return data_; }
  int64_t size() const { return size_; }

 private:
  uint8_t* data_ = nullptr;
  int64_t size_;
};

// Memory lent by a pool. The last copy gives the memory back to its pool, or frees it if the pool is gone.
using Buffer = std::shared_ptr<Allocation>;

// Recycles memory, since fresh pages cost more to touch than to fill. It never waits for a buffer to come back.
class Pool : public std::enable_shared_from_this<Pool> {
 public:
  // The pool keeps idle buffers while they are within either bound.
  Pool(size_t idle_count, int64_t idle_bytes, int64_t alignment = kLeastAlignment)
      : max_idle_count_(idle_count), max_idle_bytes_(idle_bytes), alignment_(alignment) {}

  Buffer take(int64_t bytes);

  // For page-locking, which is too slow to repeat: a kept allocation is lent before any other, and is never surplus.
  // The result only keeps the memory mapped. It is null if no allocation of this pool starts at `data`.
  std::shared_ptr<Allocation> keep(const uint8_t* data);
  std::shared_ptr<Allocation> keep_new(int64_t bytes);
  void stop_keeping(const Allocation& allocation);

 private:
  using Allocations = std::vector<std::shared_ptr<Allocation>>;
  struct Member {
    std::weak_ptr<Allocation> allocation;
    bool kept = false;
  };

  std::shared_ptr<Allocation> allocate(int64_t bytes);
  void give_back(std::shared_ptr<Allocation> allocation);

  const size_t max_idle_count_;
  const int64_t max_idle_bytes_;
  const int64_t alignment_;
  std::mutex mutex_;
  std::map<const uint8_t*, Member> members_;  // idle or lent
  Allocations idle_kept_;
  Allocations idle_;  // the last was used last, and is the likeliest to be in cache
  int64_t idle_bytes_ = 0;
};

// One thread's working memory. Its content does not survive growth.
class Scratch {
 public:
  uint8_t* reserve(int64_t bytes);

 private:
  std::unique_ptr<Allocation> allocation_;
};

}  // namespace dlio
