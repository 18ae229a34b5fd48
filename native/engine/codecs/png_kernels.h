// PNG's row filters.
#pragma once

#include <cstdint>

namespace dlio {

enum PngFilter { kNoFilter, kSubFilter, kUpFilter, kAverageFilter, kPaethFilter };

// Restores, in place, the first `size` bytes of `count` rows that lie `step` apart. Each row starts with the number of
// its filter, which must be valid.
void unfilter_png_rows(uint8_t* rows, int64_t step, int64_t count, int64_t size, int pixel_bytes);

}  // namespace dlio
