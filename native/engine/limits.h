// Sizes past which a file is refused before anything large is allocated. dlio_imagepipe/core/limits.py has the same.
#pragma once

#include <cstdint>

#include "engine/errors.h"

namespace dlio {

constexpr int64_t kMaxImageSide = 65535;
constexpr int64_t kMaxImagePixels = int64_t{1} << 28;
constexpr int64_t kMaxExtentBytes = int64_t{1} << 33;
constexpr int64_t kMaxAxes = 32;
constexpr int64_t kMaxDeflateRatio = 1032;
// For a readable sample. Past this a dataset is gone rather than damaged, and searching it all could take hours.
constexpr int64_t kMaxFilesSearched = 1000;

inline void check_image_size(int64_t height, int64_t width) {
  if (height < 1 || width < 1 || height > kMaxImageSide || width > kMaxImageSide || height * width > kMaxImagePixels) {
    fail("the image declares ", width, " x ", height, " pixels; the limit is 1 to ", kMaxImageSide, " a side and ",
         kMaxImagePixels, " in all");
  }
}

inline int64_t checked_extent(int64_t bytes) {
  if (bytes < 0 || bytes > kMaxExtentBytes) {
    fail(bytes, " bytes would have to be held at once; the limit is ", kMaxExtentBytes);
  }
  return bytes;
}

inline void check_inflatable(int64_t stored, int64_t inflated) {
  if (checked_extent(inflated) / kMaxDeflateRatio > stored) {
    fail(stored, " compressed bytes cannot hold the ", inflated, " that are declared");
  }
}

}  // namespace dlio
