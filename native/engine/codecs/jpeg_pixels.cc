#include "engine/codecs/jpeg_pixels.h"

#include <algorithm>

#include "engine/memory.h"

namespace dlio {
namespace {

constexpr int kBatchValues = 64 * kBatchMcus;  // of one block of the MCU
constexpr int kLinesKept = 32;                 // of each component

// The first and the count of the MCUs that some pixels need. Subsampled chroma also needs its neighbours.
std::pair<int64_t, int64_t> mcus_covering(int64_t start, int64_t count, int64_t side, int luma_blocks) {
  const int margin = luma_blocks - 1, mcu_side = 8 * luma_blocks;
  const int64_t first = std::max<int64_t>(start - margin, 0) / mcu_side;
  return {first, ceil_div(std::min(start + count + margin, side), mcu_side) - first};
}

}  // namespace

JpegPixels::JpegPixels(const JpegHeader& header, const Box& box) : header_(header), box_(box), next_y_(box.top) {
  std::tie(mcus_.top, mcus_.height) = mcus_covering(box.top, box.height, header.height, header.luma_rows);
  std::tie(mcus_.left, mcus_.width) = mcus_covering(box.left, box.width, header.width, header.luma_columns);
  row_ = mcus_.top;
  left_ = box.left - box.left % header.luma_columns;  // two pixels that share their chroma are made together
  line_stride_ = round_up(8 * header.luma_columns * mcus_.width + kKernelSlack, 2 * kLineBytes) + kLineBytes;
  rgb_stride_ = round_up(3 * (box.left + box.width - left_), kLineBytes);

  thread_local Scratch coefficients, samples, lines, rgb;
  const int blocks = header.mcu_blocks();
  coefficients_ = reinterpret_cast<int16_t*>(coefficients.reserve(blocks * kBatchBlockStride * sizeof(int16_t)));
  for (int block = 0; block < blocks; ++block) std::fill_n(coefficients_ + block * kBatchBlockStride, kBatchValues, 0);
  samples_ = samples.reserve(blocks * kBatchValues + kKernelSlack);
  lines_ = lines.reserve(kLineBytes + 3 * kLinesKept * line_stride_) + kLineBytes;
  rgb_ = rgb.reserve(box.height * rgb_stride_ + kKernelSlack);
}

uint8_t* JpegPixels::line(int component, int64_t y) const {
  const int kept = header_.luma_rows == 1 ? 8 : component == 0 ? 32 : 16;
  return lines_ + (component * kLinesKept + (y & (kept - 1))) * line_stride_;
}

void JpegPixels::add(int count) {
  if ((waiting_ += count) == kBatchMcus) transform_batch();
}

Array JpegPixels::finish() {
  transform_batch();
  convert_rows(header_.height);
  return {rgb_ + 3 * (box_.left - left_), kUint8, {box_.height, box_.width, 3}, {rgb_stride_, 3, 1}};
}

void JpegPixels::transform_batch() {
  for (int block = 0; block < header_.mcu_blocks(); ++block) {
    kernels_.inverse_dct(coefficients_ + block * kBatchBlockStride, header_.components[header_.component_of(block)],
                         waiting_, samples_ + block * kBatchValues);
  }
  const int rows = header_.luma_rows, columns = header_.luma_columns;
  for (int done = 0, count; done < waiting_; done += count) {
    count = std::min<int64_t>(waiting_ - done, mcus_.width - column_);
    const uint8_t* from = samples_ + 8 * done;
    for (int i = 0; i < rows; ++i, from += columns * kBatchValues) {
      uint8_t* to = line(0, 8 * (row_ * rows + i)) + 8 * columns * column_;
      kernels_.copy_blocks(from, columns == 2 ? from + kBatchValues : nullptr, count, to, line_stride_);
    }
    for (int component = 1; component < header_.component_count; ++component, from += kBatchValues) {
      kernels_.copy_blocks(from, nullptr, count, line(component, 8 * row_) + 8 * column_, line_stride_);
    }
    if ((column_ += count) < mcus_.width) continue;
    column_ = 0;
    convert_rows(8 * rows * ++row_ - (rows - 1));  // with chroma of half the height, the last row needs the next MCUs
  }
  waiting_ = 0;
}

void JpegPixels::convert_rows(int64_t end) {
  const int columns = header_.luma_columns;
  const int64_t start = left_ - 8 * columns * mcus_.left;
  const int64_t chroma_width = std::min(8 * mcus_.width, ceil_div(header_.width, 2) - 8 * mcus_.left);
  // At the image's edges, the outermost samples stand in for their missing neighbours.
  const auto chroma_line = [&](int component, int64_t y) {
    uint8_t* samples = line(component, y);
    if (columns == 1) return samples + start;
    samples[-1] = samples[0];
    samples[chroma_width] = samples[chroma_width - 1];
    return samples + start / 2;
  };
  for (end = std::min(end, box_.top + box_.height); next_y_ < end; ++next_y_) {
    const int64_t y = next_y_, far_y = std::clamp<int64_t>(y % 2 ? y + 1 : y - 1, 0, header_.height - 1);
    YccRow row{line(0, y) + start, {}, {}, columns == 2};
    for (int component = 1; component < header_.component_count; ++component) {
      row.chroma[component - 1] = chroma_line(component, header_.luma_rows == 2 ? y / 2 : y);
      if (header_.luma_rows == 2) row.far_chroma[component - 1] = chroma_line(component, far_y / 2);
    }
    kernels_.to_rgb(row, box_.left + box_.width - left_, rgb_ + (y - box_.top) * rgb_stride_);
  }
}

}  // namespace dlio
