#pragma once

#include "engine/transforms/geometry.h"

namespace dlio {

// `from` is (height, width) or (height, width, channels). `to` is dense, and receives the output pixels of `window`.
void warp(const Array& from, const Warp& step, const Crop& window, uint8_t* to);

}  // namespace dlio
