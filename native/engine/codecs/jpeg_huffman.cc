#include "engine/codecs/jpeg_huffman.h"

#include <algorithm>
#include <utility>

#include "engine/codecs/jpeg_counter.h"
#include "engine/memory.h"

namespace dlio {
namespace {

// The end of the data is checked after each block, which can take 64 symbols of 31 bits.
constexpr int64_t kSlackBytes = 272;
constexpr int64_t kLeastCountedBits = 8 * 4096;  // less is stepped over before the counter is set up

// Where the coefficient before zigzag position i lies. A damaged run past the block's end lands on the last one, as in
// libjpeg. So does the zero of an end-of-block symbol, which comes only while that one is still zero.
constexpr auto kPlaceBefore = [] {
  std::array<uint8_t, 64 + 16 + 64> places{};
  size_t next = 1;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int i = 0; i <= diagonal; ++i) {
      const int row = diagonal % 2 ? i : diagonal - i, column = diagonal - row;
      if (row < 8 && column < 8) places[next++] = 8 * row + column;
    }
  }
  while (next < places.size()) places[next++] = 63;
  return places;
}();

int value_of(uint64_t window, HuffmanTable::Symbol symbol) {
  const int raw = window >> (-symbol.bits & 63) & symbol.mask;
  return raw -
         (symbol.mask & (2 * raw - symbol.mask) >> 31);  // a branch on the sign would be mispredicted half the time
}

}  // namespace

HuffmanTable::Symbol HuffmanTable::symbol(int code_bits, int index) const {
  const int size = table_->huffval[index] & 15, run = table_->huffval[index] >> 4;
  const bool ends_block = !is_dc_ && size == 0 && run != 15;
  return {uint8_t(code_bits + size), uint8_t(ends_block ? 64 : run + 1), uint16_t((1 << size) - 1)};
}

void HuffmanTable::build(const JHUFF_TBL& table, bool is_dc) {
  table_ = &table;
  is_dc_ = is_dc;
  auto next = short_codes_.begin();
  for (int bits = 1, code = 0, index = 0; bits <= 16; ++bits, code *= 2) {
    index_offsets_[bits] = index - code;
    for (int i = 0; i < table.bits[bits]; ++i, ++code, ++index) {
      if (bits <= kLookupBits) next = std::fill_n(next, 1 << (kLookupBits - bits), symbol(bits, index));
    }
    code_ends_[bits] = code;
  }
  std::fill(next, short_codes_.end(), Symbol{});
  if (!is_dc) build_pairs();
}

void HuffmanTable::build_pairs() {
  for (uint64_t index = 0; index < pairs_.size(); ++index) {
    const Symbol first = short_codes_[index];
    pairs_[index] = {first, 0, uint8_t(first.bits ? 1 : 64)};
    if (first.bits == 0 || first.bits >= kLookupBits || first.advance == 64) continue;
    const Symbol second = short_codes_[(index << first.bits) % pairs_.size()];
    const int second_code_bits = second.bits - __builtin_ctz(second.mask + 1);
    if (second.bits == 0 || first.bits + second_code_bits > kLookupBits) continue;
    pairs_[index] = {{uint8_t(first.bits + second.bits), uint8_t(first.advance + second.advance), second.mask},
                     int16_t(value_of(index << (64 - kLookupBits), first)),
                     first.advance};
  }
}

HuffmanTable::Symbol HuffmanTable::find_long(uint64_t window) const {
  for (int bits = kLookupBits + 1; bits <= 16; ++bits) {
    const int code = window >> (64 - bits);
    if (code < code_ends_[bits]) return symbol(bits, code + index_offsets_[bits]);
  }
  return {0, 64, 0};
}

bool HuffmanScan::prepare(jpeg_decompress_struct& state, int64_t left, int64_t columns) {
  if (state.progressive_mode || state.arith_code || state.comps_in_scan != state.num_components) return false;
  if (!unstuff({state.src->next_input_byte, int64_t(state.src->bytes_in_buffer)})) return false;
  const int64_t mcus = mcus_unread_ = int64_t{state.MCUs_per_row} * state.MCU_rows_in_scan;
  mcus_left_ = mcus_in_interval_ = state.restart_interval ? state.restart_interval : mcus;
  if (int64_t(interval_ends_.size()) != ceil_div(mcus, mcus_in_interval_)) return false;

  std::array<bool, NUM_HUFF_TBLS> dc_built{}, ac_built{};
  blocks_.clear();
  for (int block = 0; block < state.blocks_in_MCU; ++block) {
    const int component = state.MCU_membership[block];
    const int dc = state.cur_comp_info[component]->dc_tbl_no, ac = state.cur_comp_info[component]->ac_tbl_no;
    if (!std::exchange(dc_built[dc], true)) dc_tables_[dc].build(*state.dc_huff_tbl_ptrs[dc], true);
    if (!std::exchange(ac_built[ac], true)) ac_tables_[ac].build(*state.ac_huff_tbl_ptrs[ac], false);
    blocks_.push_back({&dc_tables_[dc], &ac_tables_[ac], component});
  }
  const int64_t mcu_width = DCTSIZE * (state.num_components == 1 ? 1 : state.max_h_samp_factor);
  columns_ = state.MCUs_per_row;
  first_kept_ = left / mcu_width;
  end_kept_ = ceil_div(left + columns, mcu_width);
  interval_ = column_ = bit_position_ = 0;
  last_dc_ = {};
  return true;
}

// Drops the zero after each FF, and the restart markers, so that bits can be read without looking for either.
bool HuffmanScan::unstuff(Bytes scan) {
  thread_local Scratch scratch;
  uint8_t *start = scratch.reserve(scan.size + kSlackBytes), *to = start;
  data_ = start;
  interval_ends_.clear();
  for (const uint8_t* at = scan.data;; at += 2) {
    const auto* marker = static_cast<const uint8_t*>(std::memchr(at, 0xFF, scan.end() - at));
    if (!marker || scan.end() - marker < 2) return false;
    to = std::copy(at, marker, to);
    at = marker;
    if (at[1] == 0) {
      *to++ = 0xFF;
      continue;
    }
    const bool restarts = at[1] == JPEG_RST0 + interval_ends_.size() % 8;
    interval_ends_.push_back(to - start);
    if (!restarts) {
      std::fill_n(to, kSlackBytes, 0);
      return at[1] == JPEG_EOI;
    }
  }
}

template <bool kKeep>
bool HuffmanScan::read_blocks(JBLOCKROW* blocks) {
  const uint8_t* const data = data_;
  const int64_t end = 8 * interval_ends_[interval_];
  int64_t position = bit_position_;
  for (size_t i = 0; i < blocks_.size(); ++i) {
    const HuffmanTable& ac = *blocks_[i].ac;
    JCOEF* const coefficients = kKeep ? blocks[i][0] : nullptr;
    uint64_t window = window_at(data, position);
    HuffmanTable::Symbol symbol = blocks_[i].dc->find(window);
    if (!symbol.bits) return false;
    const uint16_t dc = last_dc_[blocks_[i].component] += value_of(window, symbol);
    if (kKeep) coefficients[0] = dc;
    for (size_t k = 1; k < 64;) {
      // The next code is looked up in what is left of the window, so it does not wait for the new one to load.
      const uint64_t rest = window << symbol.bits;
      window = window_at(data, position += symbol.bits);
      const HuffmanTable::Pair& pair = ac.find_pair(rest);
      if (__builtin_expect(k + pair.first_advance < 64, 1)) {
        symbol = pair.both;
        if (kKeep) coefficients[kPlaceBefore[k + pair.first_advance]] = pair.first_value;
      } else {
        symbol = ac.find(rest);  // the block may end after the first of the pair
      }
      k += symbol.advance;
      if (kKeep) coefficients[kPlaceBefore[k]] = value_of(window, symbol);
    }
    position += symbol.bits;
    if (!symbol.bits || position > end) return false;
  }
  bit_position_ = position;
  return true;
}

bool HuffmanScan::next_interval() {
  if (interval_ + 1 == interval_ends_.size()) return false;
  bit_position_ = 8 * interval_ends_[interval_++];
  mcus_left_ = mcus_in_interval_;
  last_dc_ = {};
  return true;
}

void HuffmanScan::skip_to_last_interval() {
  while (interval_ + 1 < interval_ends_.size()) {
    mcus_unread_ -= mcus_left_;
    next_interval();
  }
}

bool HuffmanScan::is_complete() {
  thread_local const auto counter = std::make_unique<McuCounter>();
  bool prepared = false;
  do {
    const int64_t end = 8 * interval_ends_[interval_], mcus = std::min(mcus_left_, mcus_unread_);
    mcus_unread_ -= mcus;
    if (end - bit_position_ > kLeastCountedBits) {
      if (!std::exchange(prepared, true)) counter->prepare(data_, blocks_);
      if (counter->surely_holds(bit_position_, end, mcus)) continue;
    }
    for (int64_t i = 0; i < mcus; ++i) {
      if (!read_blocks<false>(nullptr)) return false;
    }
  } while (next_interval());
  return true;
}

bool HuffmanScan::read_mcu(JBLOCKROW* blocks) {
  if (mcus_left_ == 0 && !next_interval()) return false;
  --mcus_left_;
  --mcus_unread_;
  const bool kept = blocks && column_ >= first_kept_ && column_ < end_kept_;
  if (++column_ == columns_) column_ = 0;
  return kept ? read_blocks<true>(blocks) : read_blocks<false>(blocks);
}

}  // namespace dlio
