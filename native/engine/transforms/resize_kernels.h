// The resize of uint8 images. Every instruction set gives the same bytes.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/array.h"

namespace dlio {

// Output i is the sum over k < counts[i] of weights[i * stride + k] * input[starts[i] + k].
template <class Weight>
struct Taps {
  int64_t stride;  // a multiple of four; weights past a count are zero
  std::vector<int32_t> starts, counts;
  std::vector<Weight> weights;
};

constexpr int kWeightBits = 14;
constexpr int kRoundingBias = 1 << (kWeightBits - 1);
using FixedTaps = Taps<int16_t>;

// `from` is (height, width) or (height, width, channels) of uint8, with dense rows. `to` is dense.
void resize_bytes(const Array& from, int64_t channels, const FixedTaps& rows, const FixedTaps& columns, uint8_t* to);

}  // namespace dlio
