#include "engine/codecs/jpeg_counter.h"

#include <algorithm>

namespace dlio {
namespace {

constexpr int kLookupBits = HuffmanTable::kLookupBits;
constexpr int kLanes = 4;
constexpr int kPlacesABlock = 128;  // the end-of-block symbol advances by 64
constexpr int kPairsBelow = 48;     // from here on, the first symbol of a pair could end the block
constexpr int kMostStepBits = 32;
constexpr uint64_t kOneMcu = uint64_t{1} << 32;
// An invalid code counts as more MCUs than any image has. A join takes off those met before its lane was in step.
constexpr uint32_t kInvalidCode = (1 << 24) + 1;

}  // namespace

const McuCounter::Step* McuCounter::steps_of(const HuffmanTable* table, bool pairs) {
  const size_t number = std::find(tables_.begin(), tables_.end(), std::pair(table, pairs)) - tables_.begin();
  Step* const steps = &steps_[number << kLookupBits];
  if (number < tables_.size()) return steps;
  tables_.emplace_back(table, pairs);
  for (uint64_t i = 0; i < 1 << kLookupBits; ++i) {
    const uint64_t window = i << (64 - kLookupBits);
    const HuffmanTable::Symbol symbol = pairs ? table->find_pair(window).both : table->find_short(window);
    steps[i] = {symbol.bits, symbol.advance};
  }
  return steps;
}

void McuCounter::prepare(const uint8_t* data, const std::vector<HuffmanBlock>& blocks) {
  data_ = data;
  tables_.clear();
  places_.resize(blocks.size() * kPlacesABlock);
  for (size_t block = 0; block < blocks.size(); ++block) {
    const size_t next = (block + 1) % blocks.size();
    Place* const first = &places_[block * kPlacesABlock];
    const Step *pairs = steps_of(blocks[block].ac, true), *singles = steps_of(blocks[block].ac, false);
    first[0] = {steps_of(blocks[block].dc, false), first, 0};
    for (int k = 1; k < 64; ++k) first[k] = {k < kPairsBelow ? pairs : singles, first + k, 0};
    const Place next_block{steps_of(blocks[next].dc, false), &places_[next * kPlacesABlock], next ? 0 : kOneMcu};
    std::fill(first + 64, first + kPlacesABlock, next_block);
  }
}

__attribute__((always_inline)) inline void McuCounter::step(Lane& lane) const {
  const uint64_t window = window_at(data_, lane.position());
  const Step& found = lane.place->steps[window >> (64 - kLookupBits)];
  uint64_t bits = found.bits, advance = found.advance;
  if (__builtin_expect(bits == 0, 0)) {
    const auto symbol = tables_[(lane.place->steps - steps_.data()) >> kLookupBits].first->find(window);
    bits = symbol.bits ? symbol.bits : kInvalidCode * kOneMcu + 1;
    advance = symbol.advance;
  }
  lane.place = lane.place->same + advance;
  lane.progress += bits + lane.place->progress;
}

McuCounter::Lane McuCounter::finish_mcu(Lane lane, int64_t end) const {
  do {
    step(lane);
  } while (!lane.place->progress && lane.position() <= end);
  return lane;
}

// Moves `known` to where `lane` stopped, if the two fall into step before that. `lane` began at `start`.
McuCounter::Lane McuCounter::join(Lane known, uint32_t start, Lane lane, int64_t end) const {
  for (Lane again{start, places_.data()}; std::max(known.position(), again.position()) < lane.position();) {
    if (known.position() == again.position()) return {known.progress + lane.progress - again.progress, lane.place};
    Lane& behind = known.position() < again.position() ? known : again;
    behind = finish_mcu(behind, end);
  }
  return known;
}

bool McuCounter::surely_holds(int64_t start, int64_t end, int64_t mcus) const {
  if (end > INT32_MAX) return false;
  const int64_t stretch = (end - start - kMostStepBits) / kLanes;  // no lane stops in the padding
  const auto lane_at = [&](int number) { return Lane{uint64_t(start + number * stretch), places_.data()}; };
  Lane a = lane_at(0), b = lane_at(1), c = lane_at(2), d = lane_at(3);
  for (int64_t furthest = 0; stretch - furthest >= kMostStepBits;) {
#pragma GCC unroll 1
    for (int64_t rounds = (stretch - furthest) / kMostStepBits; rounds > 0; --rounds) {
      step(a), step(b), step(c), step(d);
    }
    furthest = std::max<int64_t>(
                   {a.position(), b.position() - stretch, c.position() - 2 * stretch, d.position() - 3 * stretch}) -
               start;
  }
  Lane known = finish_mcu(a, end);
  int number = 0;
  for (Lane lane : {b, c, d}) known = join(known, lane_at(++number).position(), finish_mcu(lane, end), end);
  while (known.mcus() < mcus && known.position() <= end) known = finish_mcu(known, end);
  return known.position() <= end && known.mcus() == mcus;
}

}  // namespace dlio
