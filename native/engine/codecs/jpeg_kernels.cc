#include "engine/codecs/jpeg_kernels.h"

#include <utility>

#include "engine/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/codecs/jpeg_kernels.cc"
#include <hwy/foreach_target.h>

#include "engine/codecs/jpeg_pixels-inl.h"
#include "engine/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace dlio::HWY_NAMESPACE {

void unstuff(const uint8_t*& next, const uint8_t* end, uint8_t*& written) {
  const uint8_t* from = next;
  uint8_t* to = written;
  while (end - from >= 2) {
    if (end - from >= kVectorBytes + 2) {
      const U8 bytes = LoadU(u8, from);
      StoreU(bytes, u8, to);
      const intptr_t found = FindFirstTrue(u8, Eq(bytes, Set(u8, 0xFF)));
      if (found < 0) {
        from += kVectorBytes, to += kVectorBytes;
        continue;
      }
      from += found, to += found;
    }
    if (from[0] == 0xFF && from[1] != 0) break;
    *to++ = from[0];
    from += from[0] == 0xFF ? 2 : 1;
  }
  next = from;
  written = to;
}

// The lanes use no vectors. They are here to be compiled with BMI2's shifts where the processor has those.
struct Lane {
  static constexpr int kWindowSteps = 4;

  uint64_t window;  // the next bits, then a one as a marker, then zeros
  uint32_t word;    // of the last step

  HWY_INLINE void load_window(const uint8_t* data, uint32_t position) {
    window = (__builtin_bswap64(load<uint64_t>(data + position / 8)) | 1) << position % 8;
  }

  HWY_INLINE void step(const HuffmanMachine& machine, HuffmanStep* to) {
    // The window's upper half lands in its field. Two stores are quicker than the one that the compiler would make.
    std::memcpy(to, &window, sizeof window);
    asm("" : "+m"(*to));
    const uint32_t state = word >> HuffmanStep::kState;
    to->word = word = machine.base_of[state] + machine.table_of[state][window >> (64 - kLookupBits)];
    window <<= word % 64;
  }
};

// Takes a window's steps again, if they needed more bits than it held. Gives the new position.
HWY_NOINLINE uint32_t repeat_steps(const HuffmanMachine& machine, const uint8_t* data, uint32_t position,
                                   HuffmanStep* to) {
  Lane lane{0, to[-1].word};
  for (int i = 0; i < Lane::kWindowSteps; position += to[i++].bits()) {
    lane.load_window(data, position);
    lane.step(machine, to + i);
  }
  return position;
}

HWY_INLINE void refill(Lane& lane, const HuffmanMachine& machine, const uint8_t* data, uint32_t& position,
                       HuffmanStep* steps) {
  if (HWY_LIKELY(lane.window)) {
    position = position / 8 * 8 + __builtin_ctzll(lane.window);
  } else {
    position = repeat_steps(machine, data, position, steps);
    lane.word = steps[Lane::kWindowSteps - 1].word;
  }
  lane.load_window(data, position);
}

template <int... kLane>
HWY_INLINE void step_each(const HuffmanMachine& machine, const uint8_t* data, uint32_t* positions, HuffmanStep* to,
                          std::integer_sequence<int, kLane...>) {
  Lane lanes[] = {{0, to[kLane * kLaneSteps - 1].word}...};
  (lanes[kLane].load_window(data, positions[kLane]), ...);
#pragma GCC unroll 1
  for (const HuffmanStep* end = to + kStepsAtOnce; to != end; to += Lane::kWindowSteps) {
#pragma GCC unroll 4
    for (int i = 0; i < Lane::kWindowSteps; ++i) (lanes[kLane].step(machine, to + kLane * kLaneSteps + i), ...);
    (refill(lanes[kLane], machine, data, positions[kLane], to + kLane * kLaneSteps), ...);
  }
}

template <int kCount>
void step_lanes(const HuffmanMachine& machine, const uint8_t* data, uint32_t* positions, HuffmanStep* to) {
  step_each(machine, data, positions, to, std::make_integer_sequence<int, kCount>());
}

// For each byte, the numbers of its set bits. Highway 1.0.3's Compress would copy its table at every call.
constexpr auto kSetBits = [] {
  std::array<std::array<uint8_t, 8>, 256> lists{};
  for (int byte = 0; byte < 256; ++byte) {
    for (int bit = 0, count = 0; bit < 8; ++bit) {
      if (byte >> bit & 1) lists[byte][count++] = bit;
    }
  }
  return lists;
}();

int find_block_ends(const HuffmanStep* steps, int count, uint32_t* ends) {
  const CappedTag<uint32_t, 8> d;
  const Rebind<uint8_t, decltype(d)> bytes;
  constexpr int kStride = MaxLanes(d), kToSignBit = __builtin_clz(kBlockEnded << HuffmanStep::kState);
  auto first = Zero(d);
  size_t found = 0;
#pragma GCC unroll 2
  for (int64_t i = 0; i < count; i += kStride, first = Add(first, Set(d, kStride))) {
    const uint32_t* from = &steps[i].word;
    const auto words = ConcatEven(d, LoadU(d, from + kStride), LoadU(d, from));
    const auto ended = BroadcastSignBit(BitCast(RebindToSigned<decltype(d)>(), ShiftLeft<kToSignBit>(words)));
    uint8_t mask[8];
    StoreMaskBits(d, MaskFromVec(BitCast(d, ended)), mask);
    StoreU(Add(first, PromoteTo(d, LoadU(bytes, kSetBits[mask[0]].data()))), d, ends + found);
    found += __builtin_popcount(mask[0]);
  }
  while (found > 0 && ends[found - 1] >= uint32_t(count)) --found;
  return found;
}

template <int kLowest, int kEnd>
HWY_INLINE U32 field(U32 words) {
  return And(ShiftRight<kLowest>(words), Set(u32, (1 << (kEnd - kLowest)) - 1));
}

// The first and the last value of each step, in the two halves of its lane.
HWY_INLINE I16 values_of(U32 words, U32 windows) {
  using Step = HuffmanStep;
  const U32 one = Set(u32, 1), mask = Sub(one << field<Step::kLastBits, Step::kFirstBack>(words), one);
  const U32 raw = And(windows >> And(Sub(Zero(u32), words), Set(u32, 31)), mask);
  const auto negative = Lt(BitCast(i32, Add(raw, raw)), BitCast(i32, mask));
  const U32 last = Sub(raw, IfThenElseZero(RebindMask(u32, negative), mask));
  const I32 first =
      ShiftRight<32 - Step::kState + Step::kFirstValue>(BitCast(i32, ShiftLeft<32 - Step::kState>(words)));
  return OddEven(BitCast(i16, ShiftLeft<16>(last)), BitCast(i16, first));
}

// The states that those values belong to. A damaged run past the block's end lands on the last coefficient, as in
// libjpeg. So does the zero of a step that reads no value, which comes only while that coefficient is still zero.
HWY_INLINE I16 states_of(U32 words) {
  using Step = HuffmanStep;
  const U32 state = ShiftRight<Step::kState>(words);
  const U32 first = And(Sub(state, field<Step::kFirstBack, Step::kFirstValue>(words)), Set(u32, ~kInvalidCode));
  const U32 last = ShiftLeft<16>(Sub(state, Set(u32, 1)));
  return BitCast(i16, Min(BitCast(u8, Or(first, last)), BitCast(u8, Set(i16, int16_t(0xFF00 | 63)))));
}

void scatter(const HuffmanStep* steps, const uint32_t* ends, int mcus, int mcu_blocks, int16_t* to) {
  steps += ends[0] + 1;
  const int count = ends[mcus * mcu_blocks] - ends[0];
  uint8_t mcu_of_step[kBatchMcus * kMaxMcuSteps + kKernelSlack];
  for (int mcu = 0; mcu < mcus; ++mcu) {
    for (uint32_t i = ends[mcu * mcu_blocks]; i < ends[(mcu + 1) * mcu_blocks]; i += 128) {
      for (int j = 0; j < 128; j += kVectorBytes) StoreU(Set(u8, mcu), u8, mcu_of_step + (i - ends[0]) + j);
    }
  }
  constexpr int kPart = 256, kStride = MaxLanes(u32);
  HWY_ALIGN int16_t places[2 * kPart], values[2 * kPart];
  for (int start = 0; start < count; start += kPart) {
    const int size = std::min(count - start, kPart);
    for (int64_t i = 0; i < size; i += kStride) {
      const uint32_t* from = &steps[start + i].word;
      const U32 lower = LoadU(u32, from), upper = LoadU(u32, from + kStride), words = ConcatEven(u32, upper, lower);
      const U32 mcu = PromoteTo(u32, LoadU(Rebind<uint8_t, decltype(u32)>(), mcu_of_step + start + i));
      const I16 row = Mul(states_of(words), Set(i16, kBatchMcus));
      Store(Or(row, BitCast(i16, Or(mcu, ShiftLeft<16>(mcu)))), i16, places + 2 * i);
      Store(values_of(words, ConcatOdd(u32, upper, lower)), i16, values + 2 * i);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < 2 * size; ++i) to[uint16_t(places[i])] = values[i];
  }
}

const JpegKernels* all_jpeg_kernels() {
  static constexpr JpegKernels kKernels{unstuff, step_lanes<kLanes>, step_lanes<1>, find_block_ends,
                                        scatter, inverse_dct,        copy_blocks,   to_rgb};
  return &kKernels;
}

}  // namespace dlio::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dlio {

HWY_EXPORT(all_jpeg_kernels);
const JpegKernels& jpeg_kernels() { return *HWY_DYNAMIC_DISPATCH(all_jpeg_kernels)(); }

}  // namespace dlio
#endif
