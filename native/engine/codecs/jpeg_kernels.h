// The inner loops of the baseline JPEG decoder. Every instruction set gives the same bytes.
#pragma once

#include "engine/codecs/jpeg_huffman.h"

namespace dlio {

constexpr int kKernelSlack = 256;  // a kernel may read and write this many bytes past the end of any buffer

constexpr int kLanes = 5;  // enough to hide the latency of a step's two lookups
constexpr int kMaxMcuSteps = kMaxMcuBlocks * 64 * 2;
constexpr int kStepsAtOnce = 32;    // of each lane, between looks at where the lanes are
constexpr int kLaneSteps = 131208;  // from one lane's steps to the next's; no power of two, to spread over the cache

// Coefficients are stored for a batch of MCUs, as [state][MCU]. So a vector holds one coefficient of many blocks.
constexpr int kBatchMcus = 32;
constexpr int kBatchBlockStride = kBlockStates * kBatchMcus;
constexpr int kBatchRowBytes = 8 * kBatchMcus;  // of the samples that are made from them

// One row of an image in its components. Chroma of half the width must have a sample before and after the row.
struct YccRow {
  const uint8_t* luma;
  std::array<const uint8_t*, 2> chroma;      // null: the image is grey
  std::array<const uint8_t*, 2> far_chroma;  // the other row to interpolate from; null: chroma has the full height
  bool half_width;
};

struct JpegKernels {
  // Copies up to the next marker, without the zero that follows each data byte of FF. Moves both pointers on.
  void (*unstuff)(const uint8_t*& from, const uint8_t* end, uint8_t*& to);
  // Each takes kStepsAtOnce steps, in kLanes lanes or in one, and moves the bit positions on. A lane's state comes from
  // the step before `to`.
  void (*step_lanes)(const HuffmanMachine&, const uint8_t* data, uint32_t* positions, HuffmanStep* to);
  void (*step_lane)(const HuffmanMachine&, const uint8_t* data, uint32_t* position, HuffmanStep* to);
  // Lists the steps that end a block, and gives their number.
  int (*find_block_ends)(const HuffmanStep* steps, int count, uint32_t* ends);
  // Writes the coefficients of MCUs into a zeroed batch. `ends` starts with the end of the block before them.
  void (*scatter)(const HuffmanStep* steps, const uint32_t* ends, int mcus, int mcu_blocks, int16_t* to);

  // From one block of each of a batch's MCUs to eight rows of kBatchRowBytes. Zeroes the coefficients.
  void (*inverse_dct)(int16_t* coefficients, const JpegComponent&, int mcus, uint8_t* to);
  // Copies eight rows of `mcus` blocks. With `second`, its blocks alternate with those of `first`.
  void (*copy_blocks)(const uint8_t* first, const uint8_t* second, int mcus, uint8_t* to, int64_t stride);
  void (*to_rgb)(const YccRow& row, int64_t width, uint8_t* to);
};

const JpegKernels& jpeg_kernels();

}  // namespace dlio
