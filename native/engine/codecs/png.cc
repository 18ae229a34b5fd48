// PNG is decoded here rather than by libpng, so that it can be inflated in one call and unfiltered only up to the crop.
#include <algorithm>
#include <array>
#include <vector>

#include "engine/codecs/checksum.h"
#include "engine/codecs/image.h"
#include "engine/codecs/inflate.h"
#include "engine/codecs/png_inflate.h"
#include "engine/codecs/png_kernels.h"
#include "engine/limits.h"
#include "engine/memory.h"

namespace dlio {
namespace {

enum Colour { kGrey = 0, kRgb = 2, kPalette = 3, kGreyAlpha = 4, kRgba = 6 };

// The pixels at (top + i * row_step, left + j * column_step).
struct Pass {
  int top, left, row_step, column_step;

  int64_t rows_above(int64_t y) const { return y > top ? ceil_div(y - top, row_step) : 0; }
  int64_t columns_before(int64_t x) const { return x > left ? ceil_div(x - left, column_step) : 0; }
};

constexpr Pass kWhole[] = {{0, 0, 1, 1}};
constexpr Pass kAdam7[] = {{0, 0, 8, 8}, {0, 4, 8, 8}, {4, 0, 8, 4}, {0, 2, 4, 4},
                           {2, 0, 4, 2}, {0, 1, 2, 2}, {1, 0, 2, 1}};

class Png : public Image {
 public:
  explicit Png(Bytes file) {
    bool has_palette = false;
    for (int64_t at = 8;;) {
      const int64_t size = file.size - at >= 12 ? big_endian(file, at, 4) : INT64_MAX;
      if (size > file.size - at - 12) fail("the PNG is truncated");
      const std::string_view type = as_text(file.slice(at + 4, 4));
      const Bytes body = file.slice(at + 8, size);
      const bool critical = !(type[0] & 0x20);
      if (critical && crc32(file.slice(at + 4, size + 4)) != big_endian(file, at + 8 + size, 4)) {
        const bool is_named = std::all_of(type.begin(), type.end(), [](char c) { return c >= 'A' && c <= 'z'; });
        fail("the CRC of its '", is_named ? type : "????", "' chunk is wrong");
      }
      if ((at == 8) != (type == "IHDR")) fail("the PNG is damaged: it must have one header, at its start");
      if (type == "IHDR") read_header(body);
      if (type == "PLTE") std::copy_n(body.data, std::min<size_t>(size, palette_.size()), palette_.data());
      has_palette |= type == "PLTE";
      if (type == "IDAT") data_chunks_.push_back(body);
      if (type == "IEND") break;
      at += size + 12;
    }
    if (colour_ == kPalette && !has_palette) fail("the PNG is damaged: it lacks its palette");
    int64_t stored = 0;
    for (Bytes chunk : data_chunks_) stored += chunk.size;
    check_inflatable(stored, filtered_bytes());
  }

  Array decode(const Box& box) override {
    if (depth_ != 8 || colour_ != kRgb || passes_.size > 1) {
      const auto convert = [this](const uint8_t* row, int64_t column, uint8_t* to) { to_rgb(row, column, to); };
      return converted(box, kUint8, {box.height, box.width, 3}, convert);
    }
    uint8_t* rows = inflate_rows();
    check_filters(rows);
    unfilter(rows, stride(width), box.top + box.height, box.left + box.width);
    return {
        rows + box.top * stride(width) + 1 + 3 * box.left, kUint8, {box.height, box.width, 3}, {stride(width), 3, 1}};
  }

  Array decode_own_kind(const Box& box) override {
    if (kind.bits == 8 && !kind.grey) return decode(box);
    const Shape shape = kind.grey ? Shape{box.height, box.width} : Shape{box.height, box.width, 3};
    if (kind.bits == 8) {
      return converted(box, kUint8, shape, [this](const uint8_t* row, int64_t column, uint8_t* to) {
        *to = grey(first_value(row, column));
      });
    }
    const int64_t kept = kind.grey ? 1 : 3, stored = channels_;
    return converted(box, {'u', 2}, shape, [kept, stored](const uint8_t* row, int64_t column, uint8_t* to) {
      for (int64_t i = 0; i < kept; ++i) {
        store<uint16_t>(to + 2 * i, __builtin_bswap16(load<uint16_t>(row + 2 * (column * stored + i))));
      }
    });
  }

  void check() override { check_filters(inflate_rows()); }

 private:
  // Calls convert(row, column, to) for each pixel of the box.
  template <class Convert>
  Array converted(const Box& box, DType dtype, const Shape& shape, const Convert& convert) const {
    uint8_t* rows = inflate_rows();
    check_filters(rows);
    const int64_t bottom = box.top + box.height, right = box.left + box.width;
    const int64_t pixel_bytes = dense_strides(shape, dtype.size)[1];
    thread_local Scratch scratch;
    uint8_t* pixels = scratch.reserve(byte_count(shape, dtype.size));
    for (const Pass& pass : passes_) {
      const int64_t step = stride(pass.columns_before(width)), columns = pass.columns_before(right);
      if (columns) unfilter(rows, step, pass.rows_above(bottom), columns);
      for (int64_t i = pass.rows_above(box.top); i < pass.rows_above(bottom); ++i) {
        uint8_t* line = pixels + pixel_bytes * box.width * (pass.top + i * pass.row_step - box.top);
        for (int64_t j = pass.columns_before(box.left); j < columns; ++j) {
          convert(rows + i * step + 1, j, line + pixel_bytes * (pass.left + j * pass.column_step - box.left));
        }
      }
      rows += step * pass.rows_above(height);
    }
    return Array::dense(pixels, dtype, shape);
  }

  void read_header(Bytes header) {
    check_image_size(height = big_endian(header, 4, 4), width = big_endian(header, 0, 4));
    const Bytes fields = header.slice(8, 5);
    depth_ = fields[0];
    colour_ = fields[1];
    kind = {std::max(depth_, 8), colour_ == kGrey || colour_ == kGreyAlpha};
    channels_ = colour_ == kRgb ? 3 : colour_ == kGreyAlpha ? 2 : colour_ == kRgba ? 4 : 1;
    const bool packed = depth_ == 1 || depth_ == 2 || depth_ == 4, bytes = depth_ == 8 || depth_ == 16;
    const bool valid = colour_ == kGrey      ? packed || bytes
                       : colour_ == kPalette ? packed || depth_ == 8
                                             : channels_ > 1 && bytes;
    if (!valid || fields[2] != 0 || fields[3] != 0 || fields[4] > 1) fail("the PNG is damaged: its header is invalid");
    passes_ = fields[4] ? View<Pass>{kAdam7, 7} : View<Pass>{kWhole, 1};
  }

  int64_t row_bytes(int64_t columns) const { return ceil_div(columns * channels_ * depth_, 8); }
  // A row starts with its filter's number. A pass without columns has no rows at all.
  int64_t stride(int64_t columns) const { return columns ? 1 + row_bytes(columns) : 0; }

  Bytes joined_data() const {
    if (data_chunks_.size() == 1) return data_chunks_[0];
    thread_local Scratch scratch;
    int64_t size = 0;
    for (Bytes chunk : data_chunks_) size += chunk.size;
    uint8_t *start = scratch.reserve(size), *end = start;
    for (Bytes chunk : data_chunks_) end = std::copy(chunk.begin(), chunk.end(), end);
    return {start, size};
  }

  int64_t filtered_bytes() const {
    int64_t size = 0;
    for (const Pass& pass : passes_) size += stride(pass.columns_before(width)) * pass.rows_above(height);
    return size;
  }

  // A row below the crop is never unfiltered, but must fail as it would in a whole image.
  void check_filters(const uint8_t* row) const {
    for (const Pass& pass : passes_) {
      const int64_t step = stride(pass.columns_before(width));
      for (int64_t left = step ? pass.rows_above(height) : 0; left > 0; --left, row += step) {
        if (*row > kPaethFilter) fail("the PNG is damaged: a row has filter ", int{*row});
      }
    }
  }

  uint8_t* inflate_rows() const {
    const int64_t size = filtered_bytes();
    const Bytes data = joined_data();
    thread_local Scratch scratch;
    uint8_t* rows = scratch.reserve(size + kPhotoInflateSlack);
    if (inflate_photo(data, rows, size)) return rows;
    try {
      if (inflate(data, Wrapper::kZlib, rows, size) == size) return rows;
    } catch (const DataError&) {
      // Some writers leave bytes after the last row, which libpng and Pillow ignore.
      if (inflate_prefix(data, Wrapper::kZlib, rows, size + 1) > size) return rows;
      throw;
    }
    fail("the PNG is truncated: rows are missing");
  }

  // No pixel depends on one to its right or below it.
  void unfilter(uint8_t* rows, int64_t step, int64_t count, int64_t columns) const {
    unfilter_png_rows(rows, step, count, row_bytes(columns), row_bytes(1));
  }

  // A pixel's grey level or place in the palette. Of 16 bits it is the high byte, which comes first.
  int first_value(const uint8_t* row, int64_t column) const {
    const int64_t bit = column * channels_ * depth_;
    const int kept = std::min(depth_, 8);
    return row[bit / 8] >> (8 - kept - bit % 8) & ((1 << kept) - 1);
  }

  uint8_t grey(int value) const { return depth_ >= 8 ? value : value * 255 / ((1 << depth_) - 1); }

  void to_rgb(const uint8_t* row, int64_t column, uint8_t* rgb) const {
    if (channels_ >= 3) {
      for (int channel = 0; channel < 3; ++channel) rgb[channel] = row[(column * channels_ + channel) * depth_ / 8];
    } else if (colour_ == kPalette) {
      std::copy_n(&palette_[3 * first_value(row, column)], 3, rgb);
    } else {
      std::fill_n(rgb, 3, grey(first_value(row, column)));
    }
  }

  int depth_ = 0;
  int colour_ = 0;
  int channels_ = 0;
  View<Pass> passes_;
  std::array<uint8_t, 3 * 256> palette_{};
  std::vector<Bytes> data_chunks_;
};

}  // namespace

std::unique_ptr<Image> open_png(Bytes file) { return std::make_unique<Png>(file); }

}  // namespace dlio
