#include "engine/transforms/convert.h"

#include <algorithm>

#include "engine/transforms/numbers.h"

namespace dlio {
namespace {

template <class From, class To, class Function>
void map_elements(Array from, uint8_t* to, Shape to_strides, const Function function) {
  if (from.shape.empty()) from.shape = from.strides = to_strides = {1};
  const int64_t count = from.shape.back(), from_step = from.strides.back(), to_step = to_strides.back();
  for_each_row(from.shape, from.data, from.strides, to, to_strides, [=](const uint8_t* source, uint8_t* target) {
    for (int64_t i = 0; i < count; ++i) store<To>(target + i * to_step, function(load<From>(source + i * from_step)));
  });
}

template <class From, class To>
void normalize_channel(const Array& from, double mean, double deviation, uint8_t* to, const Shape& to_strides) {
  const auto normalized = [=](From value) { return To((Wide<From>(value) - mean) / deviation); };
  if constexpr (std::is_same_v<From, uint8_t>) {
    To table[256];
    for (int value = 0; value < 256; ++value) table[value] = normalized(value);
    map_elements<From, To>(from, to, to_strides, [&table](uint8_t value) { return table[value]; });
  } else {
    map_elements<From, To>(from, to, to_strides, normalized);
  }
}

// Pixels have few channels, so each channel is done as a plane of its own, with a long inner loop.
template <class From, class To>
void convert_as(Array from, const Normalize* normalize, uint8_t* to, Shape to_strides) {
  const size_t rank = from.shape.size();
  const bool has_channels = (normalize && normalize->mean.size() > 1) || (rank > 1 && from.shape.back() <= 4);
  const int64_t channels = has_channels ? from.shape.back() : 1, to_step = has_channels ? to_strides.back() : 0;
  if (has_channels) {
    from.move_to_front(rank - 1);
    to_strides.pop_back();
  }
  for (int64_t channel = 0; channel < channels; ++channel, to += to_step) {
    const Array plane = has_channels ? from.item(channel) : from;
    if constexpr (!std::is_integral_v<To>) {
      if (normalize || std::is_same_v<From, uint8_t>) {
        const size_t own = normalize ? std::min<size_t>(channel, normalize->mean.size() - 1) : 0;
        normalize_channel<From, To>(plane, normalize ? normalize->mean[own] : 0,
                                    normalize ? normalize->deviation[own] : 1, to, to_strides);
        continue;
      }
    }
    map_elements<From, To>(plane, to, to_strides, [](From value) { return cast<To>(value); });
  }
}

}  // namespace

void convert(const Array& from, const Normalize* normalize, DType dtype, uint8_t* to, const Shape& to_strides) {
  if (!normalize && dtype == from.dtype) return copy(from, to, to_strides);
  with_type(from.dtype, [&](auto from_type) {
    with_type(dtype, [&](auto to_type) {
      convert_as<decltype(from_type), decltype(to_type)>(from, normalize, to, to_strides);
    });
  });
}

}  // namespace dlio
