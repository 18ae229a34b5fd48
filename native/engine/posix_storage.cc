// A mounted file system, read with pread.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "engine/errnos.h"
#include "engine/limits.h"
#include "engine/storage.h"

namespace dlio {
namespace {

constexpr int64_t kCachedBytes = 512 << 10;
constexpr int64_t kPrefetchedBytes = 4096;

struct PosixSettings {
  Pool& pool;
  Monitor& monitor;
  int64_t transfer_bytes;
  bool direct;
};

// The same as `Status.stamp` in dlio_imagepipe/storage/base.py.
uint32_t file_stamp(const struct stat& status) {
  const uint64_t modified_ns = uint64_t(status.st_mtim.tv_sec) * 1'000'000'000 + status.st_mtim.tv_nsec;
  return (uint64_t(status.st_size) * 0x9E3779B97F4A7C15 + modified_ns) * 0xD6E8FEB86659FD93 >> 32;
}

// What O_DIRECT's offsets, lengths and buffers must be multiples of: a page, or more where the file system says so.
// The arguments are those of statx, which reports the alignment from Linux 6.1 on.
int64_t direct_alignment([[maybe_unused]] int descriptor, [[maybe_unused]] const char* path) {
#if defined(STATX_DIOALIGN)
  struct statx status;
  if (statx(descriptor, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_DIOALIGN, &status) == 0 &&
      status.stx_mask & STATX_DIOALIGN) {
    return std::max<int64_t>({page_bytes(), status.stx_dio_offset_align, status.stx_dio_mem_align});
  }
#endif
  return page_bytes();
}

class PosixFile : public Source {
 public:
  PosixFile(const PosixSettings& settings, const std::string& path, std::optional<uint32_t> stamp)
      : settings_(settings), path_(path) {
    Monitor::Scope scope(settings.monitor, Phase::kOpen, path_);
    descriptor_ = TEMP_FAILURE_RETRY(::open(path.c_str(), O_RDONLY | O_CLOEXEC | (settings.direct ? O_DIRECT : 0)));
    if (descriptor_ < 0) fail_call("opened", errno);
    struct stat status;
    if (fstat(descriptor_, &status) != 0) {
      const int error = errno;
      ::close(descriptor_);
      fail_call("opened", error);
    }
    if (stamp && *stamp != file_stamp(status)) {
      ::close(descriptor_);
      fail("it has changed since it was indexed: its size or modification time differs. Start again to index it anew");
    }
    size_ = status.st_size;
    alignment_ = settings.direct ? direct_alignment(descriptor_, "") : 1;
    transfer_bytes_ = whole_blocks(settings.transfer_bytes);
  }
  ~PosixFile() override { ::close(descriptor_); }

  int64_t size() override { return size_; }

  Extent read(int64_t offset, int64_t size) override {
    check_range(offset, size);
    const int64_t lead = lead_of(offset);
    const Buffer buffer = settings_.pool.take(buffer_bytes(lead + checked_extent(size)));
    uint8_t* bytes = aligned(buffer->data());
    transfer(offset - lead, lead + size, bytes);
    return {{bytes + lead, size}, buffer};
  }

  void skim(int64_t offset, int64_t size, int64_t kept, uint8_t* to) override {
    check_range(offset, size);
    if (kept == size && !settings_.direct) return transfer(offset, size, to);
    const int64_t start = offset - lead_of(offset), end = offset + size;
    const int64_t piece = std::min(end - start, transfer_bytes_);
    // A device splits a direct read into scattered pages into several requests, and a large copy misses the TLB less in
    // a huge page.
    const bool is_large = piece > kCachedBytes;
    const int64_t room = std::max(buffer_bytes(piece), is_large || settings_.direct ? kHugePageBytes : 0);
    // A pool's buffer may lie in another core's cache, which makes it slow to fill.
    thread_local Scratch scratch;
    const Buffer pooled = is_large ? settings_.pool.take(room) : nullptr;
    uint8_t* bytes = aligned(pooled ? pooled->data() : scratch.reserve(room));
    // The destination is seldom in the CPU's cache, so it is prefetched while the kernel copies.
    for (int64_t line = 0; line < std::min(kept, kPrefetchedBytes); line += kLineBytes)
      __builtin_prefetch(to + line, 1, 2);
    for (int64_t at = start; at < end; at += piece) {
      transfer(at, std::min(piece, end - at), bytes);
      const int64_t from = std::max(at, offset), until = std::min(at + piece, offset + kept);
      if (from < until) std::copy_n(bytes + (from - at), until - from, to + (from - offset));
    }
  }

 private:
  // O_DIRECT reads whole blocks, into memory that is aligned like them.
  int64_t lead_of(int64_t offset) const { return settings_.direct ? offset % alignment_ : 0; }
  int64_t whole_blocks(int64_t bytes) const { return settings_.direct ? round_up(bytes, alignment_) : bytes; }
  int64_t buffer_bytes(int64_t bytes) const {
    return whole_blocks(bytes) + std::max<int64_t>(alignment_ - kLeastAlignment, 0);
  }
  uint8_t* aligned(uint8_t* buffer) const { return buffer + (-reinterpret_cast<uintptr_t>(buffer) & (alignment_ - 1)); }

  void check_range(int64_t offset, int64_t size) const {
    if (offset < 0 || size < 0 || offset > size_ || size > size_ - offset) {
      fail("it is truncated: ", size, " bytes are needed at offset ", offset, ", but the file has ", size_);
    }
  }

  void transfer(int64_t offset, int64_t size, uint8_t* to) {
    const int64_t asked = whole_blocks(size);
    for (int64_t done = 0; done < size;) {
      Monitor::Scope scope(settings_.monitor, Phase::kRead, path_);
      const int64_t piece = std::min(asked - done, transfer_bytes_);
      const int64_t got = TEMP_FAILURE_RETRY(::pread(descriptor_, to + done, piece, offset + done));
      if (got < 0) fail_call("read", errno);
      if (got == 0) fail("it is truncated: it ended at byte ", offset + done, " while it was being read");
      done += scope.bytes = got;
    }
  }

  [[noreturn]] void fail_call(const char* verb, int error) const {
    if (error == EINVAL && settings_.direct) {
      const std::string cause = std::generic_category().message(error);
      fail<Misfit>("it cannot be ", verb, " with O_DIRECT on this file system (", cause, "). Use reader.cache=evict");
    }
    fail_with_errno(verb, error);
  }

  const PosixSettings settings_;
  const std::string path_;
  int descriptor_;
  int64_t size_;
  int64_t alignment_;
  int64_t transfer_bytes_;
};

class PosixStorage : public Storage {
 public:
  explicit PosixStorage(const PosixSettings& settings) : settings_(settings) {}
  std::shared_ptr<Source> open(const std::string& path, std::optional<uint32_t> stamp, const Cancelled&) override {
    return std::make_shared<PosixFile>(settings_, path, stamp);
  }
  int64_t transfer_bytes(const std::string& path) const override {
    return round_up(settings_.transfer_bytes, settings_.direct ? direct_alignment(AT_FDCWD, path.c_str()) : 1);
  }

 private:
  const PosixSettings settings_;
};

}  // namespace

std::unique_ptr<Storage> posix_storage(Pool& pool, Monitor& monitor, int64_t transfer_bytes, bool direct) {
  return std::make_unique<PosixStorage>(PosixSettings{pool, monitor, transfer_bytes, direct});
}

}  // namespace dlio
