// The inner loops of the uint8 resize. The portable and AVX2 forms give the same bytes.
#pragma once

#include <cstdint>
#include <vector>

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

// Both do as much as suits their vectors and return how much that was. The portable code does the rest.
int64_t blend_rows_avx2(const uint8_t* top, int64_t row_stride, const int16_t* weights, int count, int64_t size,
                        uint8_t* to);
// `row` must be readable for 3 * taps.stride + 16 bytes past its end.
int64_t blend_rgb_avx2(const uint8_t* row, const FixedTaps& taps, const std::vector<int32_t>& spread, uint8_t* to);
// The weights in the order in which `blend_rgb_avx2` loads them.
std::vector<int32_t> spread_for_avx2(const FixedTaps& taps);

}  // namespace dlio
