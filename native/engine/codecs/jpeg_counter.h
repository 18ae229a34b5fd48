// Counts the MCUs of a baseline scan without decoding them, to tell whether the scan was cut.
//
// Each code's position depends on the one before, so a single pass mostly waits for its loads. But Huffman decoding
// falls into step wherever it starts. So several lanes run through their own stretches at once, and each is then joined
// to the one before it at the first MCU that both reach.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "engine/codecs/jpeg_huffman.h"

namespace dlio {

class McuCounter {
 public:
  // `data` is the scan without its stuffed zeros, and may be read a little past its end.
  void prepare(const uint8_t* data, const std::vector<HuffmanBlock>& blocks);
  // Whether the bits from `start` to `end` hold `mcus` valid MCUs. False can also mean more, or too many to count.
  bool surely_holds(int64_t start, int64_t end, int64_t mcus) const;

 private:
  struct Step {
    uint8_t bits, advance;  // as in HuffmanTable::Symbol
  };
  // A coefficient of a block. The places past a block's end stand for the start of the next.
  struct Place {
    const Step* steps;
    const Place* same;  // itself, or that start
    uint64_t progress;  // what arriving here adds
  };
  // Two words, so that all lanes fit in registers.
  struct Lane {
    uint64_t progress;
    const Place* place;

    uint32_t position() const { return progress; }
    uint32_t mcus() const { return progress >> 32; }
  };

  const Step* steps_of(const HuffmanTable* table, bool pairs);
  void step(Lane& lane) const;
  Lane finish_mcu(Lane lane, int64_t end) const;
  Lane join(Lane known, uint32_t start, Lane lane, int64_t end) const;

  const uint8_t* data_ = nullptr;
  std::vector<std::pair<const HuffmanTable*, bool>> tables_;  // and whether their steps are pairs of symbols
  // A DC table has single steps, and an AC table both kinds.
  std::array<Step, (3 * NUM_HUFF_TBLS) << HuffmanTable::kLookupBits> steps_;
  std::vector<Place> places_;
};

}  // namespace dlio
