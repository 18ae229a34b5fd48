#pragma once

#include <cstdint>

namespace dlio {

// Rows may be read, but not written, this far past their end.
constexpr int64_t kPngRowSlack = 16;

// Undoes a PNG row's filter in place, over `size` bytes: a whole number of pixels of `pixel_bytes`.
void unfilter_png_row(int filter, uint8_t* row, const uint8_t* above, int64_t size, int pixel_bytes);

}  // namespace dlio
