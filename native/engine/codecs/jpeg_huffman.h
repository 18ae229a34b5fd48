// Huffman decoding of baseline JPEG, which is most of the cost of a crop. Unlike libjpeg's own, this one takes two
// coefficients in one lookup and without branches, and only steps over the blocks that lie outside the crop.
// libjpeg still parses the headers, and does the inverse DCT, upsampling and colour.
#pragma once

#include <array>
#include <cstdio>
#include <vector>

// clang-format off: jpeglib.h needs <cstdio>
#include <jpeglib.h>
// clang-format on

#include "engine/bytes.h"

namespace dlio {

// At least 57 bits from this position on, at the top of the word.
inline uint64_t window_at(const uint8_t* data, int64_t bit) {
  return __builtin_bswap64(load<uint64_t>(data + (bit >> 3))) << (bit & 7);
}

class HuffmanTable {
 public:
  static constexpr int kLookupBits = 10;  // more would not stay in the first-level cache

  // A code and the value bits that follow it.
  struct Symbol {
    uint8_t bits;     // of both; 0: no such code
    uint8_t advance;  // coefficients passed, this one included
    uint16_t mask;    // of the value bits
  };

  // Two AC symbols, of which the first lies wholly within the bits looked up. Where there is no such first, it is a
  // zero that the second overwrites or passes.
  struct alignas(8) Pair {
    Symbol both;  // the sums, and the second's mask
    int16_t first_value;
    uint8_t first_advance;  // 64: a long code
  };

  // libjpeg has checked the table.
  void build(const JHUFF_TBL& table, bool is_dc);
  Symbol find_short(uint64_t window) const { return short_codes_[window >> (64 - kLookupBits)]; }
  Symbol find(uint64_t window) const {
    const Symbol symbol = find_short(window);
    return __builtin_expect(symbol.bits, 1) ? symbol : find_long(window);
  }
  const Pair& find_pair(uint64_t window) const { return pairs_[window >> (64 - kLookupBits)]; }

 private:
  Symbol symbol(int code_bits, int index) const;
  Symbol find_long(uint64_t window) const;
  void build_pairs();

  std::array<Symbol, 1 << kLookupBits> short_codes_;
  std::array<Pair, 1 << kLookupBits> pairs_;
  std::array<int, 17> code_ends_, index_offsets_;  // by code length
  const JHUFF_TBL* table_ = nullptr;
  bool is_dc_ = false;
};

struct HuffmanBlock {
  const HuffmanTable *dc, *ac;
  int component;
};

// The one scan of an image, read MCU by MCU.
class HuffmanScan {
 public:
  // Call after jpeg_start_decompress. False: libjpeg must decode this image by itself.
  bool prepare(jpeg_decompress_struct& state, int64_t left, int64_t columns);
  // `blocks` are zeroed, or null in rows that are skipped. False: the data is damaged or ends early.
  bool read_mcu(JBLOCKROW* blocks);
  // `prepare` has counted the restart intervals, so a cut can only be in the last.
  void skip_to_last_interval();
  // Call after the last MCU that is wanted. False: the scan was cut somewhere below.
  bool is_complete();

 private:
  bool unstuff(Bytes scan);
  bool next_interval();
  template <bool kKeep>
  bool read_blocks(JBLOCKROW* blocks);

  std::array<HuffmanTable, NUM_HUFF_TBLS> dc_tables_, ac_tables_;
  std::vector<HuffmanBlock> blocks_;  // of one MCU
  const uint8_t* data_ = nullptr;
  std::vector<int64_t> interval_ends_;  // in `data_`, of each restart interval
  size_t interval_ = 0;
  int64_t mcus_in_interval_ = 0, mcus_left_ = 0;
  int64_t mcus_unread_ = 0;  // of the whole scan
  int64_t bit_position_ = 0;
  int64_t column_ = 0, columns_ = 0, first_kept_ = 0, end_kept_ = 0;  // in MCUs
  std::array<uint16_t, MAX_COMPS_IN_SCAN> last_dc_{};
};

}  // namespace dlio
