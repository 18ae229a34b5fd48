#include "engine/transforms/warp.h"

#include "engine/transforms/numbers.h"

namespace dlio {
namespace {

// A number of channels that is known at compile time unrolls the loops over them. 0: any.
template <class T, int kChannels>
class Sampler {
 public:
  Sampler(const Array& from, double fill)
      : data_(from.data),
        height_(from.shape[0]),
        width_(from.shape[1]),
        channels_(from.shape.size() == 3 ? from.shape[2] : 1),
        row_stride_(from.strides[0]),
        column_stride_(from.strides[1]),
        channel_stride_(from.shape.size() == 3 ? from.strides[2] : 0),
        fill_(nearest<T>(fill)) {}

  int64_t pixel_bytes() const { return channels() * sizeof(T); }

  void sample(double y, double x, bool take_nearest, uint8_t* to) const {
    if (!take_nearest && y >= 0 && y < height_ - 1 && x >= 0 && x < width_ - 1) return mix_inside(y, x, to);
    if (!(y > -1 && y < height_ && x > -1 && x < width_)) return copy_pixel(nullptr, to);  // NaN too
    if (take_nearest) return copy_pixel(pixel(round_half_away(y), round_half_away(x)), to);
    const int64_t row = y < 0 ? -1 : int64_t(y), column = x < 0 ? -1 : int64_t(x);
    const double down = y - row, right = x - column;
    const uint8_t* corners[] = {pixel(row, column), pixel(row, column + 1), pixel(row + 1, column),
                                pixel(row + 1, column + 1)};
    for (int64_t channel = 0; channel < channels(); ++channel) {
      const auto at = [&](int corner) { return Wide<T>(value(corners[corner], channel)); };
      store(to + channel * sizeof(T), nearest<T>(mix(mix(at(0), at(1), right), mix(at(2), at(3), right), down)));
    }
  }

 private:
  int64_t channels() const { return kChannels ? kChannels : channels_; }

  // Most pixels: no corner is the fill, and the sum lies between values of T, so rounding it cannot overflow.
  void mix_inside(double y, double x, uint8_t* to) const {
    const int64_t row = y, column = x;
    const double down = y - row, right = x - column;
    const uint8_t* top = data_ + row * row_stride_ + column * column_stride_;
    for (int64_t channel = 0; channel < channels(); ++channel, top += channel_stride_) {
      const auto along = [&](const uint8_t* left) {
        return mix(Wide<T>(load<T>(left)), Wide<T>(load<T>(left + column_stride_)), right);
      };
      const Wide<T> sum = mix(along(top), along(top + row_stride_), down);
      if constexpr (std::is_unsigned_v<T> && sizeof(T) < 8) {
        store(to + channel * sizeof(T), T((int64_t(sum + sum) + 1) >> 1));
      } else {
        store(to + channel * sizeof(T), nearest<T>(sum));
      }
    }
  }

  static int64_t round_half_away(double value) { return value + (value < 0 ? -0.5 : 0.5); }

  static Wide<T> mix(Wide<T> first, Wide<T> second, double share) {
    if constexpr (std::is_integral_v<T>) return first + share * (second - first);
    return share == 0 ? first : (1 - share) * first + share * second;  // keeps infinities, and NaN in its place
  }

  const uint8_t* pixel(int64_t row, int64_t column) const {
    const bool inside = uint64_t(row) < uint64_t(height_) && uint64_t(column) < uint64_t(width_);
    return inside ? data_ + row * row_stride_ + column * column_stride_ : nullptr;
  }
  T value(const uint8_t* pixel, int64_t channel) const {
    return pixel ? load<T>(pixel + channel * channel_stride_) : fill_;
  }
  void copy_pixel(const uint8_t* pixel, uint8_t* to) const {
    for (int64_t channel = 0; channel < channels(); ++channel) store(to + channel * sizeof(T), value(pixel, channel));
  }

  const uint8_t* const data_;
  const int64_t height_, width_, channels_, row_stride_, column_stride_, channel_stride_;
  const T fill_;
};

template <class T, int kChannels>
void warp_as(const Array& from, const Warp step, const Crop& window, uint8_t* to) {
  const Sampler<T, kChannels> sampler(from, step.fill);
  const auto& m = step.to_input;
  const bool affine = m[6] == 0 && m[7] == 0;
  const int64_t left = window.start[1], right = left + window.size[1];
  for (int64_t y = window.start[0]; y < window.start[0] + window.size[0]; ++y) {
    for (int64_t x = left; x < right; ++x, to += sampler.pixel_bytes()) {
      double input_x = m[0] * x + m[1] * y + m[2], input_y = m[3] * x + m[4] * y + m[5];
      if (!affine) {
        const double depth = m[6] * x + m[7] * y + 1;
        input_x /= depth;
        input_y /= depth;
      }
      sampler.sample(input_y, input_x, step.nearest, to);
    }
  }
}

}  // namespace

void warp(const Array& from, const Warp& step, const Crop& window, uint8_t* to) {
  const int64_t channels = from.shape.size() == 3 ? from.shape[2] : 1;
  with_type(from.dtype, [&](auto type) {
    using T = decltype(type);
    (channels == 1 ? warp_as<T, 1> : channels == 3 ? warp_as<T, 3> : warp_as<T, 0>)(from, step, window, to);
  });
}

}  // namespace dlio
