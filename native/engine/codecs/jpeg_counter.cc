#include "engine/codecs/jpeg_counter.h"

#include <algorithm>

namespace dlio {
namespace {

constexpr int kLookupBits = HuffmanTable::kLookupBits;
constexpr int kLanes = 4;
constexpr int kPlacesABlock = 128;  // the end-of-block symbol advances by 64
constexpr int kPairsBelow = 48;     // from here on, the first symbol of a pair could end the block
constexpr int kMostStepBits = 32;

}  // namespace

uint16_t McuCounter::steps_of(const HuffmanTable* table, bool pairs) {
  const size_t number = std::find(tables_.begin(), tables_.end(), std::pair(table, pairs)) - tables_.begin();
  if (number == tables_.size()) {
    tables_.emplace_back(table, pairs);
    steps_.resize(std::max(steps_.size(), tables_.size() << kLookupBits));
    Step* const steps = &steps_[number << kLookupBits];
    for (uint64_t i = 0; i < 1 << kLookupBits; ++i) {
      const uint64_t window = i << (64 - kLookupBits);
      const HuffmanTable::Symbol symbol = pairs ? table->find_pair(window).both : table->find_short(window);
      steps[i] = {symbol.bits, symbol.advance};
    }
  }
  return number << kLookupBits;
}

void McuCounter::prepare(const uint8_t* data, const std::vector<HuffmanBlock>& blocks) {
  data_ = data;
  tables_.clear();
  places_.resize(blocks.size() * kPlacesABlock);
  for (size_t block = 0; block < blocks.size(); ++block) {
    const size_t first = block * kPlacesABlock, next = (block + 1) % blocks.size();
    const uint16_t pairs = steps_of(blocks[block].ac, true), singles = steps_of(blocks[block].ac, false);
    places_[first] = {steps_of(blocks[block].dc, false), uint16_t(first), 0};
    for (int k = 1; k < 64; ++k) places_[first + k] = {k < kPairsBelow ? pairs : singles, uint16_t(first + k), 0};
    const Place next_block{steps_of(blocks[next].dc, false), uint16_t(next * kPlacesABlock), next == 0};
    std::fill_n(&places_[first + 64], kPlacesABlock - 64, next_block);
  }
}

__attribute__((always_inline)) inline void McuCounter::step(Lane& lane) {
  const uint64_t window = window_at(data_, lane.position);
  const Step& found = steps_[lane.place->steps + (window >> (64 - kLookupBits))];
  size_t bits = found.bits, advance = found.advance;
  if (__builtin_expect(bits == 0, 0)) {
    const HuffmanTable::Symbol symbol = tables_[lane.place->steps >> kLookupBits].first->find(window);
    met_invalid_code_ |= symbol.bits == 0;
    bits = std::max<size_t>(symbol.bits, 1);
    advance = symbol.advance;
  }
  lane.position += bits;
  lane.place = &places_[lane.place->index + advance];
  lane.mcus += lane.place->ends_mcu;
}

void McuCounter::finish_mcu(Lane& lane, int64_t end) {
  Lane moving = lane;
  do {
    step(moving);
  } while (!moving.place->ends_mcu && moving.position <= end);
  lane = moving;
}

// Moves `known` to where `lane` stopped, if the two fall into step before that. `lane` began at `start`.
void McuCounter::join(Lane& known, int64_t start, const Lane& lane, int64_t end) {
  for (Lane again{start, places_.data(), 0}; std::max(known.position, again.position) < lane.position;) {
    if (known.position == again.position) {
      known = {lane.position, lane.place, known.mcus + lane.mcus - again.mcus};
      return;
    }
    finish_mcu(known.position < again.position ? known : again, end);
  }
}

bool McuCounter::surely_holds(int64_t start, int64_t end, int64_t mcus) {
  met_invalid_code_ = false;
  const int64_t stretch = (end - start - kMostStepBits) / kLanes;  // no lane stops in the padding
  Lane lanes[kLanes];
  for (int i = 0; i < kLanes; ++i) lanes[i] = {start + i * stretch, places_.data(), 0};
  for (int64_t rounds = stretch / kMostStepBits; rounds > 0;) {
    while (rounds-- > 0) {
#pragma GCC unroll kLanes
      for (Lane& lane : lanes) step(lane);
    }
    rounds = stretch;
#pragma GCC unroll kLanes
    for (int i = 0; i < kLanes; ++i) {
      rounds = std::min(rounds, (start + (i + 1) * stretch - lanes[i].position) / kMostStepBits);
    }
  }
  Lane known{start, places_.data(), 0};
#pragma GCC unroll kLanes
  for (int i = 0; i < kLanes; ++i) {
    Lane lane = lanes[i];
    finish_mcu(lane, end);
    join(known, start + i * stretch, lane, end);
  }
  while (known.mcus < mcus && known.position <= end) finish_mcu(known, end);
  return known.position <= end && !met_invalid_code_;
}

}  // namespace dlio
