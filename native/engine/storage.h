// The engine's half of a store, and its only way to files. dlio_imagepipe/storage/base.py is the other half.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/bytes.h"
#include "engine/memory.h"
#include "engine/monitor.h"

namespace dlio {

struct ByteRange {
  int64_t offset;
  int64_t size;
};

// Bytes, and whatever keeps them alive.
struct Extent {
  Bytes bytes;
  Buffer owner;

  Extent slice(int64_t offset, int64_t size) const { return {bytes.slice(offset, size), owner}; }
};

// An open file. Several threads may read it at once. A short read is a DataError, and a failure of the store is a
// StorageError. A store that retries passing failures does so before it throws.
class Source {
 public:
  virtual ~Source() = default;
  virtual int64_t size() = 0;
  virtual Extent read(int64_t offset, int64_t size) = 0;
  // An extent for each range, in order. A store with a long latency overrides it to fetch them at once.
  virtual std::vector<Extent> read_ranges(const std::vector<ByteRange>& ranges);
  // The ranges end to end, in one buffer of the pool.
  Extent read_joined(const std::vector<ByteRange>& ranges, Pool& pool);
  // Fetches the whole range, but keeps only its first `kept` bytes.
  virtual void skim(int64_t offset, int64_t size, int64_t kept, uint8_t* to);
  // Fetches every range, and keeps the first `kept` bytes of the first.
  virtual void skim_ranges(const std::vector<ByteRange>& ranges, int64_t kept, uint8_t* to);
  void read_into(int64_t offset, int64_t size, uint8_t* to) { skim(offset, size, size, to); }
  // Puts the ranges end to end.
  virtual void read_ranges_into(const std::vector<ByteRange>& ranges, uint8_t* to);
};

class MemorySource : public Source {
 public:
  explicit MemorySource(Extent content) : content_(std::move(content)) {}
  int64_t size() override { return content_.bytes.size; }
  Extent read(int64_t offset, int64_t size) override { return content_.slice(offset, size); }

 private:
  Extent content_;
};

// Tells a read that is waiting for a remote store that nobody wants its bytes any more.
using Cancelled = std::function<bool()>;

class Storage {
 public:
  virtual ~Storage() = default;
  // `stamp` is the index's, where it has one. A file with another has changed since, which is a DataError.
  virtual std::shared_ptr<Source> open(const std::string& path, std::optional<uint32_t> stamp,
                                       const Cancelled& cancelled) = 0;
  // The most bytes in one read of this file.
  virtual int64_t transfer_bytes(const std::string& path) const = 0;
};

// Makes a pipeline's store. `Storage.engine_settings` in Python chooses it.
using StorageFactory = std::function<std::unique_ptr<Storage>(Pool&, Monitor&, int64_t transfer_bytes, bool direct)>;

std::unique_ptr<Storage> posix_storage(Pool& pool, Monitor& monitor, int64_t transfer_bytes, bool direct);

}  // namespace dlio
