#include "engine/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <new>

#include "engine/bytes.h"

#if defined(DLIO_SANITIZED)
#include <sanitizer/asan_interface.h>
#endif

namespace dlio {
namespace {

// Allocations from this size on use mmap: malloc's arenas would keep what is freed, and memory would grow each epoch.
#if defined(DLIO_SANITIZED)
constexpr int64_t kMappedBytes = INT64_MAX;
#else
constexpr int64_t kMappedBytes = 64 << 10;
#endif

// Eight sizes an octave, so that buffers for files of similar size can stand in for each other.
int64_t size_class(int64_t bytes, int64_t alignment) {
  const int octave = 63 - __builtin_clzll(std::max(bytes, 8 * alignment));
  return round_up(std::max<int64_t>(bytes, 1), int64_t{1} << (octave - 3));
}

// Tells the address sanitizer how much of an allocation was asked for, since it would allow all of it.
uint8_t* lend(const Allocation& allocation, [[maybe_unused]] int64_t bytes) {
#if defined(DLIO_SANITIZED)
  ASAN_POISON_MEMORY_REGION(allocation.data(), allocation.size());
  ASAN_UNPOISON_MEMORY_REGION(allocation.data(), bytes);
#endif
  return allocation.data();
}

template <class Wanted>
std::shared_ptr<Allocation> take_last(std::vector<std::shared_ptr<Allocation>>& from, const Wanted& wanted) {
  const auto found = std::find_if(from.rbegin(), from.rend(), [&](const auto& idle) { return wanted(*idle); });
  if (found == from.rend()) return nullptr;
  std::shared_ptr<Allocation> allocation = std::move(*found);
  from.erase(std::next(found).base());
  return allocation;
}

}  // namespace

int64_t page_bytes() {
  static const int64_t bytes = sysconf(_SC_PAGESIZE);
  return bytes;
}

Allocation::Allocation(int64_t bytes, int64_t alignment) : size_(size_class(bytes, alignment)) {
  void* memory = size_ < kMappedBytes
                     ? std::aligned_alloc(alignment, size_)
                     : mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == nullptr || memory == MAP_FAILED) throw std::bad_alloc();
  if (size_ >= kHugePageBytes) madvise(memory, size_, MADV_HUGEPAGE);  // only a hint
  data_ = static_cast<uint8_t*>(memory);
  if (size_ < kMappedBytes) std::fill_n(data_, size_, 0);
}

Allocation::~Allocation() {
  if (size_ < kMappedBytes) {
    std::free(data_);
  } else {
    munmap(data_, size_);
  }
}

Buffer Pool::take(int64_t bytes) {
  const int64_t wasteful = std::max<int64_t>({4 * bytes, alignment_, 256 << 10});
  const auto fits = [&](const Allocation& idle) { return idle.size() >= bytes && idle.size() <= wasteful; };
  std::shared_ptr<Allocation> allocation;
  {
    std::lock_guard lock(mutex_);
    allocation = take_last(idle_kept_, fits);
    if (!allocation && (allocation = take_last(idle_, fits))) idle_bytes_ -= allocation->size();
  }
  if (!allocation) allocation = allocate(bytes);
  lend(*allocation, bytes);
  return Buffer(allocation.get(), [allocation, pool = weak_from_this()](Allocation*) mutable {
    if (auto alive = pool.lock()) alive->give_back(std::move(allocation));
  });
}

std::shared_ptr<Allocation> Pool::keep(const uint8_t* data) {
  std::lock_guard lock(mutex_);
  const auto found = members_.find(data);
  if (found == members_.end()) return nullptr;
  found->second.kept = true;
  return found->second.allocation.lock();
}

std::shared_ptr<Allocation> Pool::keep_new(int64_t bytes) {
  const std::shared_ptr<Allocation> allocation = allocate(bytes);
  keep(allocation->data());
  give_back(allocation);
  return allocation;
}

void Pool::stop_keeping(const Allocation& allocation) {
  std::lock_guard lock(mutex_);
  const auto found = members_.find(allocation.data());
  if (found == members_.end()) return;
  found->second.kept = false;
  if (take_last(idle_kept_, [&](const Allocation& idle) { return &idle == &allocation; })) members_.erase(found);
}

std::shared_ptr<Allocation> Pool::allocate(int64_t bytes) {
  auto allocation = std::make_shared<Allocation>(bytes, alignment_);
  std::lock_guard lock(mutex_);
  members_[allocation->data()] = {allocation};
  return allocation;
}

void Pool::give_back(std::shared_ptr<Allocation> allocation) {
  lend(*allocation, 0);
  Allocations surplus;  // unmapped after the lock is released
  std::lock_guard lock(mutex_);
  if (members_[allocation->data()].kept) return idle_kept_.push_back(std::move(allocation));
  idle_bytes_ += allocation->size();
  idle_.push_back(std::move(allocation));
  while (idle_.size() > max_idle_count_ && idle_bytes_ > max_idle_bytes_) {
    idle_bytes_ -= idle_.front()->size();
    members_.erase(idle_.front()->data());
    surplus.push_back(std::move(idle_.front()));
    idle_.erase(idle_.begin());
  }
}

uint8_t* Scratch::reserve(int64_t bytes) {
  if (!allocation_ || allocation_->size() < bytes) {
    allocation_.reset();
    allocation_ = std::make_unique<Allocation>(bytes);
  }
  return lend(*allocation_, bytes);
}

}  // namespace dlio
