// The engine's half of a store, and its only way to files. dlio_imagepipe/storage/base.py is the other half.
#pragma once

#include <map>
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
  virtual int64_t size() const = 0;
  virtual Extent read(int64_t offset, int64_t size) = 0;
  // An extent for each range, in order. A store with a long latency overrides it to fetch them at once.
  virtual std::vector<Extent> read_ranges(const std::vector<ByteRange>& ranges);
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
  // `stamp` and `size` are the index's, where it has them. With the size, an object store needs no request to open a
  // file. A file that differs in either has changed since it was indexed, which is a DataError.
  virtual std::shared_ptr<Source> open(const std::string& path, std::optional<uint32_t> stamp,
                                       std::optional<int64_t> size = std::nullopt) = 0;
  // The most bytes in one read of this file.
  virtual int64_t transfer_bytes(const std::string& path) const = 0;
};

// What `Storage.engine_settings` gives in Python. Its "kind" chooses the store.
using StorageSettings = std::map<std::string, std::string>;

std::unique_ptr<Storage> make_storage(const StorageSettings& settings, Pool& pool, Monitor& monitor,
                                      int64_t transfer_bytes, bool direct);
std::unique_ptr<Storage> posix_storage(Pool& pool, Monitor& monitor, int64_t transfer_bytes, bool direct);

}  // namespace dlio
