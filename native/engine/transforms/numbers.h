// Arithmetic on every real dtype.
#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include "engine/array.h"
#include "engine/bytes.h"

namespace dlio {

// IEEE binary16. Compilers on clusters are often too old for _Float16.
struct Half {
  uint16_t bits;

  Half() = default;
  explicit Half(double value) {
    const double size = std::fabs(value);
    const uint64_t wide = load<uint64_t>(reinterpret_cast<const uint8_t*>(&size));
    const uint64_t rounded_to_even = (wide + (uint64_t{1} << 41) - 1 + (wide >> 42 & 1)) >> 42;
    bits = std::isnan(value) ? 0x7E00
           : size >= 65520   ? 0x7C00
           : size < 0x1p-14  ? uint16_t(std::nearbyint(size * 0x1p24))
                             : uint16_t(rounded_to_even - ((1023 - 15) << 10));
    bits |= std::signbit(value) << 15;
  }
  operator double() const {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                        : exponent     ? (fraction + 1024) * 0x1p-25 * (1 << exponent)
                                       : fraction * 0x1p-24;
    return bits >> 15 ? -size : size;
  }
};

// A float that holds every value of T exactly.
template <class T>
using Wide = std::conditional_t<std::is_integral_v<T> && sizeof(T) == 8, long double, double>;

// As NumPy's astype, except that a float outside an integer's range saturates, where C leaves it undefined.
template <class To, class From>
To cast(From value) {
  if constexpr (std::is_same_v<From, Half>) {
    return cast<To>(double(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Range = std::numeric_limits<To>;
    return value >= From(Range::max())  ? Range::max()
           : value > From(Range::min()) ? To(value)
           : std::isnan(value)          ? To(0)
                                        : Range::min();
  } else {
    return To(value);
  }
}

// The nearest T to a weighted sum, halves going up.
template <class T>
T nearest(Wide<T> value) {
  if constexpr (std::is_integral_v<T>) {
    const T toward_zero = cast<T>(value);
    const Wide<T> rest = value - toward_zero;
    using Range = std::numeric_limits<T>;
    return toward_zero + (rest >= 0.5 && toward_zero < Range::max()) - (rest < -0.5 && toward_zero > Range::min());
  } else {
    return T(value);
  }
}

// Calls visit(T{}) with the C++ type of a real dtype.
template <class Visit>
void with_type(DType dtype, const Visit& visit) {
  const bool is_unsigned = dtype.kind == 'u' || dtype.kind == 'b', is_integer = is_unsigned || dtype.kind == 'i';
  if (is_integer && dtype.size == 1) return is_unsigned ? visit(uint8_t{}) : visit(int8_t{});
  if (is_integer && dtype.size == 2) return is_unsigned ? visit(uint16_t{}) : visit(int16_t{});
  if (is_integer && dtype.size == 4) return is_unsigned ? visit(uint32_t{}) : visit(int32_t{});
  if (is_integer && dtype.size == 8) return is_unsigned ? visit(uint64_t{}) : visit(int64_t{});
  if (dtype == DType{'f', 2}) return visit(Half{});
  if (dtype == kFloat32) return visit(float{});
  if (dtype == kFloat64) return visit(double{});
  fail<Misfit>("samples of type ", dtype.name(), " can be cropped and flipped, but not cast or resampled");
}

}  // namespace dlio
