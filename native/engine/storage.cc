#include "engine/storage.h"

#include <algorithm>

namespace dlio {

std::vector<Extent> Source::read_ranges(const std::vector<ByteRange>& ranges) {
  std::vector<Extent> extents;
  extents.reserve(ranges.size());
  for (const ByteRange& range : ranges) extents.push_back(read(range.offset, range.size));
  return extents;
}

void Source::skim(int64_t offset, int64_t size, int64_t kept, uint8_t* to) {
  std::copy_n(read(offset, size).bytes.data, kept, to);
}

std::unique_ptr<Storage> make_storage(const StorageSettings& settings, Pool& pool, Monitor& monitor,
                                      int64_t transfer_bytes, bool direct) {
  const std::string& kind = settings.at("kind");
  if (kind == "posix") return posix_storage(pool, monitor, transfer_bytes, direct);
  fail<std::invalid_argument>("The engine has no store of the kind ", kind, ".");
}

}  // namespace dlio
