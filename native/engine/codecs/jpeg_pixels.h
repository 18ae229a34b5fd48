// Turns the coefficients of a crop's MCUs into RGB, a few rows at a time, so that they stay in the cache.
#pragma once

#include "engine/codecs/image.h"
#include "engine/codecs/jpeg_kernels.h"

namespace dlio {

// Its buffers are thread-local, so a thread can use only one of these at a time.
class JpegPixels {
 public:
  JpegPixels(const JpegHeader& header, const Box& box);

  // The MCUs that the crop needs, to be added row by row.
  const Box& mcus() const { return mcus_; }
  // Where the next MCU's coefficients go, which are zero, and how many MCUs fit there.
  int16_t* next_mcu() const { return coefficients_ + waiting_; }
  int room() const { return kBatchMcus - waiting_; }
  void add(int count);
  // Call after the last MCU.
  Array finish();

 private:
  void transform_batch();
  void convert_rows(int64_t end);
  uint8_t* line(int component, int64_t y) const;

  const JpegKernels& kernels_ = jpeg_kernels();
  const JpegHeader& header_;
  const Box box_;
  Box mcus_;
  int16_t* coefficients_;  // of one batch
  uint8_t* samples_;       // of one batch
  uint8_t* lines_;         // each component's samples in the last two rows of MCUs
  uint8_t* rgb_;
  int64_t line_stride_, rgb_stride_;
  int64_t left_;              // the first column of `rgb_`
  int waiting_ = 0;           // MCUs in the batch
  int64_t row_, column_ = 0;  // of the batch's first MCU: in the image, and in the crop
  int64_t next_y_;            // to be converted
};

}  // namespace dlio
