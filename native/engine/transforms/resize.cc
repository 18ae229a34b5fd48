// Each output row is blended from input rows first, where whole rows suit vectors, and then along its length.
#include "engine/transforms/resize.h"

#include <algorithm>

#include "engine/transforms/numbers.h"
#include "engine/transforms/resize_kernels.h"

namespace dlio {
namespace {

Taps<double> triangle_taps(int64_t input_size, const ResizeAxis& axis) {
  if (input_size > INT32_MAX / 4) fail<Misfit>("an axis of ", input_size, " is too long to resize");
  const double scale = double(input_size) / axis.size, reach = std::max(scale, 1.0);
  Taps<double> taps{round_up(std::ceil(2 * reach), 4), {}, {}, {}};
  taps.starts.resize(axis.count);
  taps.counts.resize(axis.count);
  taps.weights.resize(axis.count * taps.stride);
  for (int64_t i = 0; i < axis.count; ++i) {
    const double centre = (axis.first + (axis.reversed ? axis.count - 1 - i : i) + 0.5) * scale;
    const int64_t start = std::max<int64_t>(centre - reach + 0.5, 0);
    int64_t count = std::min(std::min<int64_t>(centre + reach + 0.5, input_size) - start, taps.stride);
    double *weights = &taps.weights[i * taps.stride], total = 0;
    for (int64_t k = 0; k < count; ++k) {
      total += weights[k] = std::max(1 - std::abs(start + k + 0.5 - centre) / reach, 0.0);
    }
    while (weights[count - 1] == 0) --count;  // zero times a neighbour's NaN would spread it
    for (int64_t k = 0; k < count; ++k) weights[k] /= total;
    taps.starts[i] = start;
    taps.counts[i] = count;
  }
  return taps;
}

// Rounding the running total makes the weights sum to exactly one.
FixedTaps to_fixed(const Taps<double>& taps) {
  FixedTaps fixed{taps.stride, taps.starts, taps.counts, std::vector<int16_t>(taps.weights.size())};
  for (size_t i = 0; i < taps.starts.size(); ++i) {
    double total = 0;
    for (int64_t k = i * taps.stride, end = k + taps.counts[i], given = 0; k < end; ++k) {
      total += taps.weights[k];
      given += fixed.weights[k] = int64_t(total * (1 << kWeightBits) + 0.5) - given;
    }
  }
  return fixed;
}

// Drops the input columns that no output needs.
void trim(Array& from, Taps<double>& columns) {
  int32_t first = INT32_MAX, end = 0;
  for (size_t i = 0; i < columns.starts.size(); ++i) {
    first = std::min(first, columns.starts[i]);
    end = std::max(end, columns.starts[i] + columns.counts[i]);
  }
  for (int32_t& start : columns.starts) start -= first;
  from.narrow(1, first, end - first);
}

// Integers are blended as differences from the first tap, so that a flat area of any magnitude stays exact.
template <class T, class Value>
Wide<T> blend(const double* weights, int count, const Value& value) {
  const Wide<T> base = std::is_integral_v<T> ? value(0) : Wide<T>(0);
  Wide<T> sum = 0;
  for (int k = 0; k < count; ++k) sum += weights[k] * (value(k) - base);
  return base + sum;
}

template <class T>
void resize_numbers(const Array& from, int64_t channels, const Taps<double>& rows, const Taps<double>& columns,
                    uint8_t* to) {
  std::vector<Wide<T>> row(from.shape[1] * channels);
  const int64_t row_stride = from.strides[0];
  for (size_t y = 0; y < rows.starts.size(); ++y) {
    const uint8_t* top = from.data + rows.starts[y] * row_stride;
    for (size_t i = 0; i < row.size(); ++i, top += sizeof(T)) {
      row[i] = blend<T>(&rows.weights[y * rows.stride], rows.counts[y],
                        [&](int k) { return Wide<T>(load<T>(top + k * row_stride)); });
    }
    for (size_t x = 0; x < columns.starts.size(); ++x) {
      for (int64_t channel = 0; channel < channels; ++channel, to += sizeof(T)) {
        const Wide<T>* left = &row[columns.starts[x] * channels + channel];
        store(to, nearest<T>(blend<T>(&columns.weights[x * columns.stride], columns.counts[x],
                                      [&](int k) { return left[k * channels]; })));
      }
    }
  }
}

}  // namespace

void resize(const Array& whole, const ResizeAxis& row_axis, const ResizeAxis& column_axis, uint8_t* to) {
  Array from = whole;
  const Taps<double> rows = triangle_taps(from.shape[0], row_axis);
  Taps<double> columns = triangle_taps(from.shape[1], column_axis);
  trim(from, columns);
  const int64_t channels = from.shape.size() == 3 ? from.shape[2] : 1;
  if (from.dtype == kUint8) return resize_bytes(from, channels, to_fixed(rows), to_fixed(columns), to);
  with_type(from.dtype, [&](auto type) { resize_numbers<decltype(type)>(from, channels, rows, columns, to); });
}

}  // namespace dlio
