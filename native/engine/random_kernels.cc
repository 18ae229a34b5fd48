#include "engine/bytes.h"
#include "engine/random.h"
#include "engine/simd.h"
#include "engine/split_mix.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/random_kernels.cc"
#include <hwy/foreach_target.h>

#include "engine/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dlio::HWY_NAMESPACE {

// The compiler vectorises this for each instruction set. Highway 1.0.3 cannot multiply lanes of 64 bits.
void fill_words(uint8_t* to, int64_t count, uint64_t state, uint64_t stride) {
  for (int64_t word = 0; word < count; ++word) store(to + 8 * word, split_mix(state += stride));
}

}  // namespace dlio::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dlio {

HWY_EXPORT(fill_words);

void fill_random(uint8_t* to, int64_t size, uint64_t seed, uint64_t stream) {
  // Each stream has a stride of its own, so streams are not shifted copies of one sequence.
  const PhiloxBlock block = SampleKey{seed, 0, stream}.block(kNoise, 0);
  const uint64_t state = uint64_t{block[1]} << 32 | block[0], stride = uint64_t{block[3]} << 32 | block[2] | 1;
  const int64_t words = size / 8;
  HWY_DYNAMIC_DISPATCH(fill_words)(to, words, state, stride);
  uint64_t rest = split_mix(state + stride * (words + 1));
  for (int64_t done = 8 * words; done < size; rest >>= 8) to[done++] = rest;
}

}  // namespace dlio
#endif
