// This needs no vector operations. Highway compiles it with BMI2's shifts where the processor has those.
#include <algorithm>
#include <array>

#include "engine/codecs/checksum.h"
#include "engine/codecs/png_inflate.h"
#include "engine/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/codecs/png_inflate_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace dlio::HWY_NAMESPACE {

constexpr int kMaxCodeBits = 15;
constexpr int kEndOfBlock = 256;
constexpr int kMaxSymbols = 288;

// A table's entry holds the bits that it takes, then a count of literals, then those literals. With a count of zero it
// holds a symbol's meaning instead: the number of its extra bits, and a base to add those to.
constexpr int kCountShift = 6, kLiteralsShift = 8, kExtraBitsShift = 8, kBaseShift = 16;
constexpr uint32_t kCountMask = 3 << kCountShift;
constexpr uint32_t kEnds = 1 << 14, kInvalid = 1 << 15;

constexpr uint32_t meaning(int base, int extra_bits) { return base << kBaseShift | extra_bits << kExtraBitsShift; }

uint32_t literal_or_length(int symbol) {
  if (symbol < kEndOfBlock) return symbol << kLiteralsShift | 1 << kCountShift;
  if (symbol == kEndOfBlock) return kEnds;
  const int number = symbol - kEndOfBlock - 1, extra_bits = number / 4 - 1;
  if (number < 4) return meaning(3 + number, 0);
  if (number < 28) return meaning(3 + ((4 + number % 4) << extra_bits), extra_bits);
  return number == 28 ? meaning(258, 0) : kInvalid;
}

uint32_t match_distance(int symbol) {
  if (symbol < 2) return meaning(1 + symbol, 0);
  return symbol < 30 ? meaning(1 + ((2 + symbol % 2) << (symbol / 2 - 1)), symbol / 2 - 1) : meaning(0, 0);
}

uint32_t code_length(int symbol) { return meaning(symbol, 0); }

// Reads the lowest bit first. Past the stream's end it gives zeros.
struct Bits {
  Bytes stream;
  int64_t next = 0;  // byte
  uint64_t window = 0;
  uint32_t count = 0;  // only its lowest six bits are right, so that a whole entry can be subtracted

  // Refills the window to at least 56 bits.
  HWY_INLINE void refill() {
    uint64_t word = 0;
    if (HWY_LIKELY(next + 8 <= stream.size)) {
      word = load<uint64_t>(stream.data + next);
    } else {
      for (int64_t i = stream.size - 1; i >= next; --i) word = word << 8 | stream[i];
    }
    window |= word << count % 64;
    next += ~count / 8 % 8;
    count |= 56;
  }
  HWY_INLINE void skip(uint32_t entry) {
    window >>= entry % 64;
    count -= entry;
  }
  HWY_INLINE uint32_t take(int bits) {
    const uint32_t value = window & ((uint64_t{1} << bits) - 1);
    skip(bits);
    return value;
  }
  int64_t position() const { return 8 * next - count % 64; }
  // The next whole byte.
  int64_t byte_position() const { return next - count % 64 / 8; }
};

template <int kLookupBits>
class Code {
 public:
  // False: the lengths do not make a complete code.
  bool build(const uint8_t* lengths, int symbols, uint32_t (*entry_of)(int)) {
    std::array<int, kMaxCodeBits + 2> next{};
    for (int i = 0; i < symbols; ++i) next[lengths[i] + 1] += lengths[i] > 0;
    uint32_t space = 0;
    for (int bits = 1; bits <= kMaxCodeBits; ++bits) {
      space += next[bits + 1] << (kMaxCodeBits - bits);
      next[bits + 1] += next[bits];
    }
    if (space != 1 << kMaxCodeBits) return false;
    starts_ = next;
    std::copy_n(lengths, symbols, lengths_.begin());
    for (int i = 0; i < symbols; ++i) {
      if (lengths[i]) words_[next[lengths[i]]++].entry = entry_of(i) | lengths[i];
    }
    // The next code comes from adding one at the top, since codes are stored backwards.
    for (uint32_t i = 0, code = 0; int(i) < starts_.back(); ++i) {
      words_[i].code = code;
      uint32_t bit = 1 << (words_[i].entry % 64 - 1);
      for (; code & bit; bit /= 2) code ^= bit;
      code |= bit;
    }
    for (int i = starts_.back() - 1; i >= starts_[kLookupBits + 1]; --i) {
      const int ones = __builtin_ctz(~words_[i].code), last = i + 1 == starts_.back() ? kMaxCodeBits : ones;
      std::fill(&first_long_[ones], &first_long_[last] + 1, i);
    }
    fill_table();
    return true;
  }

  // The entry for only the first of several literals.
  HWY_INLINE uint32_t find_single(uint64_t window) const {
    const uint32_t entry = find_short(window);
    const uint8_t literal = entry >> kLiteralsShift;
    return entry & kCountMask ? literal << kLiteralsShift | 1 << kCountShift | lengths_[literal] : entry;
  }
  // Zero for a long code.
  HWY_INLINE uint32_t find_short(uint64_t window) const { return table_[window % table_.size()]; }
  HWY_INLINE uint32_t find(uint64_t window) const {
    const uint32_t entry = find_short(window);
    return HWY_LIKELY(entry) ? entry : find_long(window);
  }

 private:
  struct Word {
    uint32_t code, entry;
  };

  // Long codes are the highest, so they are found by the bits after their leading ones.
  HWY_INLINE uint32_t find_long(uint64_t window) const {
    const Word* word = &words_[first_long_[__builtin_ctzll(~window | 1 << kMaxCodeBits)]];
    while ((window ^ word->code) << (64 - word->entry % 64)) ++word;  // a complete code always has a match
    return word->entry;
  }

  // The table doubles for each further bit. Then it gets the codes, and the runs of literals, of exactly that length.
  void fill_table() {
    std::array<Word, 1 << kLookupBits> runs;  // of one or two literals, by their length
    std::array<int, kLookupBits + 1> run_ends{}, literal_ends{};
    int count = 0;
    table_[0] = 0;
    for (int bits = 1; bits <= kLookupBits; run_ends[bits++] = count) {
      std::copy_n(table_.data(), 1 << (bits - 1), table_.data() + (1 << (bits - 1)));
      literal_ends[bits] = starts_[bits];
      for (int i = starts_[bits]; i < starts_[bits + 1]; ++i) {
        table_[words_[i].code] = words_[i].entry;
        if (words_[i].entry & kCountMask) runs[count++] = words_[literal_ends[bits]++];
      }
      for (int first_bits = 1; first_bits < bits; ++first_bits) {
        for (int i = run_ends[first_bits - 1]; i < run_ends[first_bits]; ++i) {
          const Word run = runs[i];
          const int literals = (run.entry & kCountMask) >> kCountShift;
          for (int j = starts_[bits - first_bits]; j < literal_ends[bits - first_bits]; ++j) {
            const uint32_t literal = words_[j].entry >> kLiteralsShift << (kLiteralsShift + 8 * literals);
            const Word longer{run.code | words_[j].code << first_bits, run.entry + uint8_t(words_[j].entry) + literal};
            table_[longer.code] = longer.entry;
            if (literals == 1 && bits < kLookupBits) runs[count++] = longer;
          }
        }
      }
    }
  }

  std::array<uint32_t, 1 << kLookupBits> table_;
  std::array<uint8_t, kMaxSymbols> lengths_;
  std::array<Word, kMaxSymbols> words_;           // in the order of their codes
  std::array<int, kMaxCodeBits + 2> starts_;      // in `words_`, by length
  std::array<int, kMaxCodeBits + 1> first_long_;  // the same, by leading ones
};

class PhotoInflater {
 public:
  PhotoInflater(Bytes stream, uint8_t* to, int64_t size) : bits_{stream}, start_(to), to_(to), end_(to + size) {}

  // Gives the position after the last block, or zero.
  int64_t run() {
    for (bool last = false; !last;) {
      bits_.refill();
      last = bits_.take(1);
      const int kind = bits_.take(2);
      const bool has_codes = kind == kFixed ? use_fixed_codes() : kind == kDynamic && read_codes();
      const bool done = kind == kStored ? copy_block() : has_codes && read_block();
      if (!done || bits_.byte_position() > bits_.stream.size) return 0;
    }
    return to_ == end_ ? bits_.byte_position() : 0;
  }

 private:
  static constexpr int kStretchBytes = 2048, kSymbolsToFallInStep = 12, kAsideBytes = 4 * kStretchBytes;
  enum BlockKind { kStored, kFixed, kDynamic };

  bool copy_block() {
    bits_.take(bits_.count % 8);
    const int64_t size = bits_.take(16), complement = bits_.take(16), start = bits_.byte_position();
    if (size + complement != 0xFFFF || size > end_ - to_ || size > bits_.stream.size - start) return false;
    to_ = std::copy_n(bits_.stream.data + start, size, to_);
    bits_ = {bits_.stream, start + size};
    return true;
  }

  bool use_fixed_codes() {
    uint8_t lengths[kMaxSymbols + 32];
    for (int i = 0; i < kMaxSymbols + 32; ++i) lengths[i] = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : i < 288 ? 8 : 5;
    return literals_.build(lengths, kMaxSymbols, literal_or_length) &&
           distances_.build(lengths + kMaxSymbols, 32, match_distance);
  }

  bool read_codes() {
    const int literals = 257 + bits_.take(5), distances = 1 + bits_.take(5), length_codes = 4 + bits_.take(4);
    constexpr uint8_t kOrder[] = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
    uint8_t lengths[kMaxSymbols + 32] = {};
    for (int i = 0; i < length_codes; ++i) {
      bits_.refill();
      lengths[kOrder[i]] = bits_.take(3);
    }
    Code<7> length_code;
    if (literals > 286 || distances > 30 || !length_code.build(lengths, sizeof kOrder, code_length)) return false;
    for (int i = 0; i < literals + distances;) {
      bits_.refill();
      const uint32_t entry = length_code.find_short(bits_.window), symbol = entry >> kBaseShift;
      bits_.skip(entry);
      const int repeats = symbol < 16 ? 1 : symbol < 18 ? 3 + bits_.take(symbol - 14) : 11 + bits_.take(7);
      if (i + repeats > literals + distances || (symbol == 16 && i == 0)) return false;
      std::fill_n(lengths + i, repeats, symbol < 16 ? symbol : symbol == 16 ? lengths[i - 1] : 0);
      i += repeats;
    }
    return literals_.build(lengths, literals, literal_or_length) &&
           distances_.build(lengths + literals, distances, match_distance);
  }

  struct Lane {
    Bits bits;
    uint8_t* to;
    uint32_t entry;  // the next; it is looked up before a refill, so that it does not wait for that
  };
  struct Match {
    int32_t start, length, distance;
  };

  // Four of these and one more lookup take 60 bits, and a refill leaves all 64 of the window right.
  HWY_INLINE void put_literals(Lane& lane) const {
    lane.bits.skip(lane.entry);
    store<uint32_t>(lane.to, lane.entry >> kLiteralsShift);
    lane.to += uint8_t(lane.entry) >> kCountShift;
    lane.entry = literals_.find_short(lane.bits.window);
  }

  static HWY_INLINE uint32_t take_number(uint32_t entry, Bits& bits) {
    const uint32_t extra_bits = entry >> kExtraBitsShift & 15;
    const uint32_t extra = bits.window >> entry % 64 & ((1 << extra_bits) - 1);
    bits.skip(entry + extra_bits);
    return (entry >> kBaseShift) + extra;
  }

  // Takes any one entry. False: it ends the block or is invalid, and is left in the lane.
  template <class OnMatch>
  HWY_INLINE bool take_entry(Lane& lane, const OnMatch& on_match) const {
    Bits& bits = lane.bits;
    if (HWY_UNLIKELY(!lane.entry)) lane.entry = literals_.find(bits.window);
    if (HWY_UNLIKELY(lane.entry & kCountMask)) {
      put_literals(lane);
    } else {
      if (HWY_UNLIKELY(lane.entry & (kEnds | kInvalid))) return false;
      const int length = take_number(lane.entry, bits), distance = take_number(distances_.find(bits.window), bits);
      if (HWY_UNLIKELY(!on_match(lane.to, length, distance))) return lane.entry = kInvalid, false;
      lane.to += length;
      lane.entry = literals_.find_short(bits.window);
    }
    bits.refill();
    return true;
  }

  struct CopyMatch {
    const uint8_t *start, *end;
    HWY_INLINE bool operator()(uint8_t* to, int length, int distance) const {
      if (distance == 0 || distance > to - start || length > end - to) return false;
      copy_match(to, distance, length);
      return true;
    }
  };

  // Each lookup waits for the one before. So a second lane guesses a start further on, and writes aside. Huffman
  // decoding falls into step by itself: if the first lane later arrives at the very same bit, the second's work counts.
  bool read_block() {
    const CopyMatch copy{start_, end_};
    Lane lane{bits_, to_, 0};
    lane.bits.refill();
    for (bool open = true; open && lane.to <= end_;) {
      Lane ahead{{lane.bits.stream, lane.bits.next + kStretchBytes}, aside_, 0};
      ahead.bits.refill();
      for (int i = 0; i < kSymbolsToFallInStep; ++i, ahead.to = aside_) {
        take_entry(ahead, [](uint8_t*, int, int) { return true; });
      }
      const int64_t meeting = ahead.bits.position(), near_meeting = meeting / 8 - 16;
      Match* last = matches_;
      const auto note = [&](uint8_t* to, int length, int distance) {
        *last++ = {int32_t(to - aside_), length, distance};
        return true;
      };
      while (lane.bits.next < near_meeting && lane.to <= copy.end && ahead.to < aside_ + kAsideBytes) {
#pragma GCC unroll 4
        for (int i = 0; i < 4; ++i) {
          if (HWY_UNLIKELY(!(lane.entry & kCountMask) || !(ahead.entry & kCountMask))) break;
          put_literals(lane);
          put_literals(ahead);
        }
        lane.bits.refill();
        ahead.bits.refill();
        if (!(lane.entry & kCountMask) && !take_entry(lane, copy)) break;
        if (!(ahead.entry & kCountMask) && (last == std::end(matches_) || !take_entry(ahead, note))) break;
      }
      while (open && lane.bits.position() < meeting && lane.to <= copy.end) {
        if (lane.bits.next >= near_meeting && lane.entry & kCountMask)
          lane.entry = literals_.find_single(lane.bits.window);
        open = take_entry(lane, copy);
      }
      if (!open || lane.bits.position() != meeting) continue;
      if (ahead.to - aside_ > end_ - lane.to) return false;
      std::copy(aside_, ahead.to, lane.to);
      for (const Match* match = matches_; match != last; ++match) {
        // A match is copied in whole vectors, so the literals after it are put back.
        uint8_t* const to = lane.to + match->start;
        if (!copy(to, match->length, match->distance)) return false;
        std::memcpy(to + match->length, aside_ + match->start + match->length, 16);
      }
      ahead.to = lane.to + (ahead.to - aside_);
      lane = ahead;
    }
    if (lane.to > end_ || !(lane.entry & kEnds)) return false;
    lane.bits.skip(lane.entry);
    bits_ = lane.bits;
    to_ = lane.to;
    return true;
  }

  static HWY_INLINE void copy_match(uint8_t* to, int64_t distance, int64_t length) {
    // Where the match overlaps itself, each copy doubles the part that is right.
    const uint8_t *from = to - distance, *const end = to + length;
    for (; HWY_UNLIKELY(to - from < 16) && to < end; to += to - from) std::memmove(to, from, 16);
    for (; to < end; to += 16, from += 16) std::memcpy(to, from, 16);
  }

  Bits bits_;
  uint8_t *const start_, *to_, *const end_;
  Code<12> literals_;
  Code<9> distances_;
  uint8_t aside_[kAsideBytes + 512];  // the last entry may be a match
  Match matches_[1024];
};

int64_t inflate_blocks(Bytes stream, uint8_t* to, int64_t size) { return PhotoInflater(stream, to, size).run(); }

}  // namespace dlio::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dlio {

HWY_EXPORT(inflate_blocks);

bool inflate_photo(Bytes stream, uint8_t* to, int64_t size) {
  if (stream.size < 6 || stream.size < size / 4) return false;  // a ratio above 4 means few literals
  const uint32_t header = big_endian(stream, 0, 2);
  if ((header & 0x8F20) != 0x0800 || header % 31 != 0) return false;
  const int64_t end = HWY_DYNAMIC_DISPATCH(inflate_blocks)(stream.from(2), to, size);
  return end > 0 && 2 + end + 4 <= stream.size && adler32({to, size}) == big_endian(stream, 2 + end, 4);
}

}  // namespace dlio
#endif
