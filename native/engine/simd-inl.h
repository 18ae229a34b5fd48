// Vector operations that several kernels share. Highway compiles this once for each instruction set.
#if defined(DLIO_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DLIO_SIMD_INL_H
#undef DLIO_SIMD_INL_H
#else
#define DLIO_SIMD_INL_H
#endif

#include <hwy/highway.h>

#include "engine/bytes.h"

HWY_BEFORE_NAMESPACE();
namespace dlio::HWY_NAMESPACE {

using namespace hwy::HWY_NAMESPACE;

constexpr ScalableTag<uint8_t> u8;
constexpr ScalableTag<int16_t> i16;
constexpr ScalableTag<int32_t> i32;
constexpr ScalableTag<uint32_t> u32;
constexpr ScalableTag<uint64_t> u64;
using U8 = Vec<decltype(u8)>;
using I16 = Vec<decltype(i16)>;
using I32 = Vec<decltype(i32)>;
using U32 = Vec<decltype(u32)>;

constexpr int kVectorBytes = MaxLanes(u8);
constexpr int kVectorBlocks = kVectorBytes / 16;  // of 128 bits

HWY_INLINE I16 repeat_pair(int16_t even, int16_t odd) {
  return BitCast(i16, Set(u32, uint32_t(uint16_t(odd)) << 16 | uint16_t(even)));
}

HWY_INLINE I16 load_pair(const int16_t* pair) {
  return BitCast(i16, Set(i32, load<int32_t>(reinterpret_cast<const uint8_t*>(pair))));
}

// a[2i] * b[2i] + a[2i + 1] * b[2i + 1]
HWY_INLINE I32 dot_pairs(I16 a, I16 b) {
  I32 rest = Zero(i32);
  const I32 sum = ReorderWidenMulAccumulate(i32, a, b, Zero(i32), rest);
  return RearrangeToOddPlusEven(sum, rest);
}

// Both saturate. Each block of the result is that block of `a`, then of `b`, so they undo InterleaveLower and Upper.
HWY_INLINE I16 narrow(I32 a, I32 b) { return ReorderDemote2To(i16, a, b); }
HWY_INLINE U8 narrow(I16 a, I16 b) {
  // Highway 1.0.3 has no ReorderDemote2To for bytes.
#if HWY_TARGET == HWY_AVX3
  return U8{_mm512_packus_epi16(a.raw, b.raw)};
#elif HWY_TARGET == HWY_AVX2
  return U8{_mm256_packus_epi16(a.raw, b.raw)};
#else
  const Half<decltype(u8)> half;
  return Combine(u8, DemoteTo(half, b), DemoteTo(half, a));
#endif
}

HWY_INLINE I16 widen_lower(U8 bytes) { return BitCast(i16, InterleaveLower(u8, bytes, Zero(u8))); }
HWY_INLINE I16 widen_upper(U8 bytes) { return BitCast(i16, InterleaveUpper(u8, bytes, Zero(u8))); }

// Interleaves the bytes of all rows, within each block. With 16 rows, that transposes each block's 16 x 16 bytes.
template <class D, int kRows>
HWY_INLINE void interleave_rows(D d, Vec<D> (&rows)[kRows]) {
#pragma GCC unroll 4
  for (int joined = 1; joined < kRows; joined *= 2) {
    Vec<D> mixed[kRows];
#pragma GCC unroll 8
    for (int i = 0; i < kRows / 2; ++i) {
      mixed[2 * i] = InterleaveLower(d, rows[i], rows[i + kRows / 2]);
      mixed[2 * i + 1] = InterleaveUpper(d, rows[i], rows[i + kRows / 2]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kRows; ++i) rows[i] = mixed[i];
  }
}

// Block i comes from address(first + i).
template <class D, class Address>
HWY_INLINE Vec<D> load_blocks(D d, const Address& address, int first = 0) {
  if constexpr (MaxLanes(D()) == 16) {
    return LoadU(d, address(first));
  } else {
    const Half<D> half;
    return Combine(d, load_blocks(half, address, first + MaxLanes(half) / 16), load_blocks(half, address, first));
  }
}

// Block i goes to `to + i * step`, the lowest first.
template <class D>
HWY_INLINE void store_blocks(Vec<D> bytes, D d, uint8_t* to, int64_t step) {
  if constexpr (MaxLanes(D()) == 16) {
    StoreU(bytes, d, to);
  } else {
    const Half<D> half;
    store_blocks(LowerHalf(half, bytes), half, to, step);
    store_blocks(UpperHalf(half, bytes), half, to + MaxLanes(half) / 16 * step, step);
  }
}

}  // namespace dlio::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
