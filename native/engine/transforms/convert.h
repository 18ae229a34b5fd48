#pragma once

#include "engine/transforms/geometry.h"

namespace dlio {

// Copies with a cast, after normalising in double precision if `normalize` is given.
void convert(const Array& from, const Normalize* normalize, DType dtype, uint8_t* to, const Shape& to_strides);

}  // namespace dlio
