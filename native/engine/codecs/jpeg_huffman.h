// An image's Huffman tables as a state machine, in which no step needs a branch.
//
// A step looks up the next bits in the table of the current state, and takes one or two symbols with their value bits.
// The state tells the block within the MCU and the next coefficient, and so which table applies.
#pragma once

#include <array>
#include <cstdint>

#include "engine/codecs/jpeg_header.h"

namespace dlio {

// A state is 256 * block + coefficient, plus these flags for what the last step found.
constexpr uint32_t kBlockStates = 256;
constexpr uint32_t kBlockEnded = 64;  // set by the end-of-block symbol, or by counting past the last coefficient
constexpr uint32_t kInLongCode = 128;
constexpr uint32_t kInvalidCode = kBlockEnded | kInLongCode;  // it ends the block, so that a lane can go on

// A step's record. It is enough to get the step's coefficients later, independently of every other step.
struct HuffmanStep {
  // The lowest bit of each field of `word`. A table's entry has the same fields, with the state's increase on top.
  enum Field {
    kBits = 0,         // that the step takes
    kLastBits = 6,     // of the last symbol's value
    kFirstBack = 10,   // how far the first coefficient lies before the new state's
    kFirstValue = 15,  // signed; with one symbol it is a zero, which the last overwrites or passes
    kState = 21,       // after the step
  };

  uint32_t word;
  uint32_t window;  // the step's bits, at the top

  uint32_t bits() const { return word % (1 << kLastBits); }
  uint32_t state() const { return word >> kState; }
  // Value bits that start with a zero stand for a negative value.
  int last_value() const {
    const int mask = (1 << (word >> kLastBits & 15)) - 1, raw = window >> (32 - bits()) & mask;
    return raw - (mask & (2 * raw - mask) >> 31);
  }
};

constexpr int kLookupBits = 11;
using HuffmanTable = std::array<uint32_t, 1 << kLookupBits>;

struct HuffmanMachine {
  static constexpr int kMaxStepBits = kLookupBits + 15;
  static constexpr int kStates = kMaxMcuBlocks * kBlockStates;
  struct ComponentTables {
    HuffmanTable dc, long_dc, ac_pairs, ac, long_ac;
  };

  // Whether the codes are valid and fit these tables, as those of any usual encoder do.
  static bool accepts(const HuffmanCodes& codes, bool is_dc);
  void build(const JpegHeader& header);

  // By state: the table for the next step, and the word that its entry is added to, whose state has no flags.
  std::array<const uint32_t*, kStates> table_of;
  std::array<uint32_t, kStates> base_of;
  std::array<ComponentTables, 3> tables;
};

}  // namespace dlio
