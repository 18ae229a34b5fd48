#include "engine/codecs/decimals.h"

namespace dlio {

bool parse_short_decimals(Bytes row, double* to, int64_t count) {
  // A double holds 15 digits and these powers exactly, so one division rounds correctly.
  constexpr int kMostDigits = 15;
  static constexpr double kPowers[kMostDigits + 1] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                                      1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  const uint8_t *at = row.data, *end = at + row.size;
  while (at < end && (end[-1] == '\n' || end[-1] == '\r')) --end;
  const auto skip = [&](char wanted) { return at < end && *at == wanted && (++at, true); };
  for (int64_t field = 0; field < count; ++field) {
    if (field && !skip(',')) return false;
    uint64_t digits = 0;
    const auto take_digits = [&] {
      const uint8_t* start = at;
      for (; at < end && *at >= '0' && *at <= '9'; ++at) digits = 10 * digits + (*at - '0');
      return at - start;
    };
    const bool negative = skip('-');
    const int64_t whole = take_digits(), fraction = skip('.') ? take_digits() : 0;
    if (whole == 0 || whole + fraction > kMostDigits) return false;
    const double value = fraction ? int64_t(digits) / kPowers[fraction] : int64_t(digits);
    to[field] = negative ? -value : value;
  }
  return at == end;
}

}  // namespace dlio
