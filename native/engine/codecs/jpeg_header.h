// The markers of a baseline JPEG, up to its scan.
#pragma once

#include <array>
#include <optional>

#include "engine/bytes.h"

namespace dlio {

enum JpegMarker : uint8_t {
  kBaselineFrame = 0xC0,
  kExtendedFrame = 0xC1,
  kHuffmanTables = 0xC4,
  kFirstRestart = 0xD0,
  kStartOfImage = 0xD8,
  kEndOfImage = 0xD9,
  kStartOfScan = 0xDA,
  kQuantizationTables = 0xDB,
  kRestartInterval = 0xDD,
  kFirstApplication = 0xE0,
  kAdobe = 0xEE,
  kLastApplication = 0xEF,
  kComment = 0xFE,
};

// For each coefficient of a block, row by row, its number in the order of the file.
constexpr auto kZigzag = [] {
  std::array<uint8_t, 64> numbers{};
  int next = 0;
  for (int diagonal = 0; diagonal < 15; ++diagonal) {
    for (int i = 0; i <= diagonal; ++i) {
      const int row = diagonal % 2 ? i : diagonal - i, column = diagonal - row;
      if (row < 8 && column < 8) numbers[8 * row + column] = next++;
    }
  }
  return numbers;
}();

constexpr int kMaxMcuBlocks = 6;

struct HuffmanCodes {
  Bytes counts;  // of the codes of 1 to 16 bits
  Bytes symbols;
};

struct JpegComponent {
  std::array<std::array<int16_t, 2>, 64> quantizers;  // twice each, since 32 bits are broadcast by a plain load
  HuffmanCodes dc, ac;
};

// Grey, or YCbCr sampled as 4:4:4, 4:2:2 or 4:2:0, in one scan.
struct JpegHeader {
  int64_t height = 0, width = 0;
  int component_count = 0;
  std::array<JpegComponent, 3> components;
  int luma_rows = 1, luma_columns = 1;  // blocks in an MCU, which has one block of each chroma component
  int64_t restart_interval = 0;         // in MCUs; 0: none
  Bytes scan;                           // up to the end of the file

  int luma_blocks() const { return luma_rows * luma_columns; }
  int mcu_blocks() const { return luma_blocks() + component_count - 1; }
  int component_of(int block) const { return block < luma_blocks() ? 0 : block - luma_blocks() + 1; }
  int64_t mcu_rows() const { return ceil_div(height, 8 * luma_rows); }
  int64_t mcu_columns() const { return ceil_div(width, 8 * luma_columns); }
};

// None: the image is of another kind, or its header is irregular. libjpeg then decodes it or says what is wrong.
std::optional<JpegHeader> read_baseline_header(Bytes file);

}  // namespace dlio
