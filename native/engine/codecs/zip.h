// Finds one member of a ZIP archive, for NPZ files that the engine reads with no call into Python.
#pragma once

#include <string>

#include "engine/storage.h"

namespace dlio {

struct ZipMember {
  int64_t offset;  // of its data
  int64_t stored_size;
  int64_t size;
  uint32_t crc32;
  bool deflated;
};

ZipMember find_zip_member(Source& file, const std::string& name);

}  // namespace dlio
