#include "engine/codecs/jpeg_huffman.h"

#include <algorithm>

namespace dlio {
namespace {

// A code too long for one lookup takes two steps. The first passes this many bits, which must all be ones.
constexpr int kPrefixBits = 16 - kLookupBits;
constexpr uint32_t kPrefix = (1 << kPrefixBits) - 1;
// The first symbol of a pair must not end the block. So its run is limited, and the last coefficients are read singly.
constexpr int kMaxFirstAdvance = 5;
constexpr int kPairsBelow = 64 - kMaxFirstAdvance;
constexpr int kFirstValueBits = HuffmanStep::kState - HuffmanStep::kFirstValue;

struct Symbol {
  uint32_t code;
  int code_bits, value_bits;
  uint32_t advance;  // of the state

  int bits() const { return code_bits + value_bits; }
  bool has_prefix() const { return code_bits > kPrefixBits && code >> (code_bits - kPrefixBits) == kPrefix; }
  uint32_t entry() const {
    return advance << HuffmanStep::kState | advance % 64 << HuffmanStep::kFirstBack |
           value_bits << HuffmanStep::kLastBits | bits();
  }
};

// In the order of their codes.
template <class Visit>
void for_each_symbol(const HuffmanCodes& codes, bool is_dc, const Visit& visit) {
  const uint8_t* byte = codes.symbols.data;
  uint32_t code = 0;
  for (int bits = 1; bits <= codes.counts.size; ++bits, code *= 2) {
    for (int i = 0; i < codes.counts[bits - 1]; ++i, ++code, ++byte) {
      const uint32_t run = is_dc ? 0 : *byte >> 4, size = is_dc ? *byte : *byte & 15;
      const bool ends_block = !is_dc && size == 0 && run != 15;
      visit(Symbol{code, bits, int(size), ends_block ? kBlockEnded : run + 1});
    }
  }
}

void build_singles(const HuffmanCodes& codes, bool is_dc, HuffmanTable& short_codes, HuffmanTable& long_codes) {
  auto next_short = short_codes.begin(), next_long = long_codes.begin();
  for_each_symbol(codes, is_dc, [&](Symbol symbol) {
    if (symbol.code_bits <= kLookupBits) {
      next_short = std::fill_n(next_short, 1 << (kLookupBits - symbol.code_bits), symbol.entry());
    }
    // Short codes with the prefix are in both tables. The end of a lane's window can make one of them look long.
    if (!symbol.has_prefix()) return;
    symbol.code_bits -= kPrefixBits;
    next_long = std::fill_n(next_long, 1 << (kLookupBits - symbol.code_bits), symbol.entry());
  });
  const Symbol invalid{0, kLookupBits, 0, kInvalidCode}, prefix{kPrefix, kPrefixBits, 0, kInLongCode};
  const bool has_long_codes = next_long - long_codes.begin() > 0;
  std::fill(next_short, short_codes.end(), has_long_codes ? prefix.entry() : invalid.entry());
  std::fill(next_long, long_codes.end(), invalid.entry());
}

// An entry holds two symbols if the first, its value and the second's code all lie within the bits looked up.
void build_pairs(const HuffmanCodes& codes, const HuffmanTable& singles, HuffmanTable& pairs) {
  // For each count of bits left after the first symbol: the entries of the patterns that start with a whole code.
  HuffmanTable seconds;
  std::array<int, kLookupBits> counts{};
  for (int spare = 1; spare < kLookupBits; ++spare) {
    counts[spare] = 2 * counts[spare - 1] + codes.counts[spare - 1];
    for (int i = 0; i < counts[spare]; ++i) seconds[(1 << spare) + i] = singles[i << (kLookupBits - spare)];
  }
  pairs = singles;
  for_each_symbol(codes, false, [&](const Symbol& first) {
    const int spare = kLookupBits - first.bits(), values = 1 << first.value_bits;
    if (spare < 1 || first.advance > kMaxFirstAdvance || first.value_bits >= kFirstValueBits) return;
    for (int raw = 0; raw < values; ++raw) {
      const uint32_t value = (2 * raw < values ? raw - values + 1 : raw) & ((1 << kFirstValueBits) - 1);
      const uint32_t added = first.advance << HuffmanStep::kState | value << HuffmanStep::kFirstValue |
                             1 << HuffmanStep::kFirstBack | first.bits();
      const uint32_t* second = &seconds[1 << spare];
      std::transform(second, second + counts[spare], &pairs[(first.code * values + raw) << spare],
                     [&](uint32_t entry) { return entry + added; });
    }
  });
}

bool share_tables(const JpegComponent& a, const JpegComponent& b) {
  return a.dc.counts.data == b.dc.counts.data && a.ac.counts.data == b.ac.counts.data;
}

}  // namespace

bool HuffmanMachine::accepts(const HuffmanCodes& codes, bool is_dc) {
  bool fits = !codes.symbols.empty();
  for_each_symbol(codes, is_dc, [&](const Symbol& symbol) {
    fits &= symbol.code + 1 < 1u << symbol.code_bits;  // the standard reserves the code of all ones
    fits &= symbol.value_bits <= 15 && (symbol.code_bits <= kLookupBits || symbol.has_prefix());
  });
  return fits;
}

void HuffmanMachine::build(const JpegHeader& header) {
  std::array<ComponentTables*, 3> of_component{};
  for (int i = 0; i < header.component_count; ++i) {
    const JpegComponent& component = header.components[i];
    const bool shares = i > 0 && share_tables(component, header.components[i - 1]);
    ComponentTables& own = *(of_component[i] = shares ? of_component[i - 1] : &tables[i]);
    if (shares) continue;
    build_singles(component.dc, true, own.dc, own.long_dc);
    build_singles(component.ac, false, own.ac, own.long_ac);
    build_pairs(component.ac, own.ac, own.ac_pairs);
  }

  for (int block = 0, blocks = header.mcu_blocks(); block < blocks; ++block) {
    const uint32_t first = block * kBlockStates, next_block = (block + 1) % blocks;
    const ComponentTables& own = *of_component[header.component_of(block)];
    std::fill_n(&table_of[first], kPairsBelow, own.ac_pairs.data());
    std::fill_n(&table_of[first + kPairsBelow], 64 - kPairsBelow, own.ac.data());
    std::fill_n(&table_of[first + kInLongCode], 64, own.long_ac.data());
    table_of[first + kInLongCode] = own.long_dc.data();
    for (uint32_t state = first; state < first + 64; ++state) {
      base_of[state] = base_of[state + kInLongCode] = state << HuffmanStep::kState;
    }
    for (uint32_t ended : {first + kBlockEnded, first + kInvalidCode}) {
      std::fill_n(&table_of[ended], 64, of_component[header.component_of(next_block)]->dc.data());
      std::fill_n(&base_of[ended], 64, next_block * kBlockStates << HuffmanStep::kState);
    }
  }
}

}  // namespace dlio
