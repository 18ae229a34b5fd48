// Antialiased bilinear resizing: a triangle filter that widens with the reduction, as Pillow's does.
#pragma once

#include "engine/array.h"

namespace dlio {

// One axis of a resize. Only outputs `first` to `first + count` of `size` are made, so a later crop costs nothing.
struct ResizeAxis {
  int64_t size;
  int64_t first;
  int64_t count;
  bool reversed = false;
};

// `from` is (height, width) or (height, width, channels), with dense rows. `to` is dense.
void resize(const Array& from, const ResizeAxis& rows, const ResizeAxis& columns, uint8_t* to);

}  // namespace dlio
