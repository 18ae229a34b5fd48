// Counts the MCUs of a baseline scan without decoding them, to tell whether the scan was cut.
//
// Each code's position depends on the one before, so a single pass mostly waits for its loads. But Huffman decoding
// falls into step wherever it starts. So several lanes run through their own stretches at once, and each is then joined
// to the one before it at the first MCU that both reach.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/codecs/jpeg_huffman.h"

namespace dlio {

class McuCounter {
 public:
  // `data` is the scan without its stuffed zeros, and may be read a little past its end.
  void prepare(const uint8_t* data, const std::vector<HuffmanBlock>& blocks);
  // Whether the bits from `start` to `end` hold `mcus` MCUs. False also where a lane met an invalid code, which may
  // only mean that it was not yet in step.
  bool surely_holds(int64_t start, int64_t end, int64_t mcus);

 private:
  struct Step {
    uint8_t bits, advance;  // as in HuffmanTable::Symbol
  };
  // A coefficient of a block. The places past a block's end stand for the start of the next.
  struct Place {
    uint16_t steps;  // where its table starts in `steps_`
    uint16_t index;  // in `places_`
    uint32_t ends_mcu;
  };
  struct Lane {
    int64_t position;
    const Place* place;
    int64_t mcus;
  };

  uint16_t steps_of(const HuffmanTable* table, bool pairs);
  void step(Lane& lane);
  void finish_mcu(Lane& lane, int64_t end);
  void join(Lane& known, int64_t start, const Lane& lane, int64_t end);

  const uint8_t* data_ = nullptr;
  std::vector<std::pair<const HuffmanTable*, bool>> tables_;  // and whether their steps are pairs of symbols
  std::vector<Step> steps_;
  std::vector<Place> places_;
  bool met_invalid_code_ = false;
};

}  // namespace dlio
