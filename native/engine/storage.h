// The one seam through which the engine reaches files.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "engine/bytes.h"
#include "engine/memory.h"
#include "engine/monitor.h"

namespace dlio {

// Bytes, and whatever keeps them alive.
struct Extent {
  Bytes bytes;
  Buffer owner;

  Extent slice(int64_t offset, int64_t size) const { return {bytes.slice(offset, size), owner}; }
};

// An open file. Several threads may read it at once. A short read is a DataError.
class Source {
 public:
  virtual ~Source() = default;
  virtual int64_t size() const = 0;
  virtual Extent read(int64_t offset, int64_t size) = 0;
  // Fetches the whole range, but keeps only its first `kept` bytes.
  virtual void skim(int64_t offset, int64_t size, int64_t kept, uint8_t* to);
  void read_into(int64_t offset, int64_t size, uint8_t* to) { skim(offset, size, size, to); }
};

class MemorySource : public Source {
 public:
  explicit MemorySource(Extent content) : content_(std::move(content)) {}
  int64_t size() const override { return content_.bytes.size; }
  Extent read(int64_t offset, int64_t size) override { return content_.slice(offset, size); }

 private:
  Extent content_;
};

class Storage {
 public:
  virtual ~Storage() = default;
  // A file whose stamp is not the one given has changed since it was indexed, which is a DataError.
  virtual std::shared_ptr<Source> open(const std::string& path, std::optional<uint32_t> stamp) = 0;
  // The most bytes in one read of this file.
  virtual int64_t transfer_bytes(const std::string& path) const = 0;
};

std::unique_ptr<Storage> posix_storage(Pool& pool, Monitor& monitor, int64_t transfer_bytes, bool direct);

}  // namespace dlio
