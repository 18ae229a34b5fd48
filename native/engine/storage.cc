#include "engine/storage.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "engine/limits.h"

namespace dlio {

void Source::read_into(int64_t offset, int64_t size, uint8_t* to) {
  const Extent extent = read(offset, size);
  std::copy(extent.bytes.begin(), extent.bytes.end(), to);
}

Extent Source::skim(int64_t offset, int64_t size, int64_t kept) {
  return read(offset, size).slice(0, std::min(kept, size));
}

namespace {

constexpr int64_t kCachedBytes = 512 << 10;

struct PosixSettings {
  Pool& pool;
  Monitor& monitor;
  int64_t transfer_bytes;
  bool direct;
};

class PosixFile : public Source {
 public:
  PosixFile(const PosixSettings& settings, const std::string& path) : settings_(settings), path_(path) {
    Monitor::Scope scope(settings.monitor, Phase::kOpen, path_);
    descriptor_ = TEMP_FAILURE_RETRY(::open(path.c_str(), O_RDONLY | O_CLOEXEC | (settings.direct ? O_DIRECT : 0)));
    if (descriptor_ < 0) fail_call("opened", errno);
    struct stat status;
    if (fstat(descriptor_, &status) != 0) {
      const int error = errno;
      ::close(descriptor_);
      fail_call("opened", error);
    }
    size_ = status.st_size;
  }
  ~PosixFile() override { ::close(descriptor_); }

  int64_t size() const override { return size_; }

  Extent read(int64_t offset, int64_t size) override { return skim(offset, size, size); }

  void read_into(int64_t offset, int64_t size, uint8_t* to) override {
    if (settings_.direct) return Source::read_into(offset, size, to);
    check_range(offset, size);
    transfer(offset, size, to);
  }

  Extent skim(int64_t offset, int64_t size, int64_t kept) override {
    check_range(offset, size);
    kept = checked_extent(std::min(kept, size));
    const int64_t lead = settings_.direct ? offset % kPageBytes : 0, start = offset - lead, total = lead + size;
    if (kept < size && total <= kCachedBytes) {
      // A pool's buffer may lie in another core's cache, where filling it costs more than this copy.
      thread_local Scratch scratch;
      uint8_t* bytes = scratch.reserve(round_up(total, kPageBytes));
      transfer(start, total, bytes);
      Buffer head = settings_.pool.take(kept);
      std::copy_n(bytes + lead, kept, head->data());
      return {{head->data(), kept}, head};
    }
    const int64_t held = std::min(total, round_up(lead + kept, settings_.transfer_bytes));
    Buffer buffer = settings_.pool.take(held);
    transfer(start, held, buffer->data());
    if (held < total) {
      const Buffer discarded = settings_.pool.take(std::min(settings_.transfer_bytes, total - held));
      for (int64_t done = held; done < total; done += settings_.transfer_bytes) {
        transfer(start + done, std::min(settings_.transfer_bytes, total - done), discarded->data());
      }
    }
    return {{buffer->data() + lead, kept}, buffer};
  }

 private:
  void check_range(int64_t offset, int64_t size) const {
    if (offset < 0 || size < 0 || offset > size_ || size > size_ - offset) {
      fail("it is truncated: ", size, " bytes are needed at offset ", offset, ", but the file has ", size_);
    }
  }

  // O_DIRECT asks for whole pages; a pool's buffers have room for that.
  void transfer(int64_t offset, int64_t size, uint8_t* to) {
    const int64_t asked = settings_.direct ? round_up(size, kPageBytes) : size;
    for (int64_t done = 0; done < size;) {
      Monitor::Scope scope(settings_.monitor, Phase::kRead, path_);
      const int64_t piece = std::min(asked - done, settings_.transfer_bytes);
      const int64_t got = TEMP_FAILURE_RETRY(::pread(descriptor_, to + done, piece, offset + done));
      if (got < 0) fail_call("read", errno);
      if (got == 0) fail("it is truncated: it ended at byte ", offset + done, " while it was being read");
      done += scope.bytes = got;
    }
  }

  [[noreturn]] void fail_call(const char* verb, int error) const {
    const std::string cause = std::generic_category().message(error);
    if (error == EINVAL && settings_.direct) {
      fail<Misfit>("it cannot be ", verb, " with O_DIRECT on this file system (", cause, "). Use reader.cache=evict");
    }
    if (error == EMFILE) fail<Misfit>(cause, ". Raise `ulimit -n`, or lower reader.read_threads");
    fail("it cannot be ", verb, ": ", cause);
  }

  const PosixSettings settings_;
  const std::string path_;
  int descriptor_;
  int64_t size_;
};

class PosixStorage : public Storage {
 public:
  explicit PosixStorage(const PosixSettings& settings) : settings_(settings) {}
  std::shared_ptr<Source> open(const std::string& path) override {
    return std::make_shared<PosixFile>(settings_, path);
  }

 private:
  const PosixSettings settings_;
};

}  // namespace

std::unique_ptr<Storage> posix_storage(Pool& pool, Monitor& monitor, int64_t transfer_bytes, bool direct) {
  const int64_t transfer = direct ? round_up(transfer_bytes, kPageBytes) : transfer_bytes;
  return std::make_unique<PosixStorage>(PosixSettings{pool, monitor, transfer, direct});
}

}  // namespace dlio
