// The parser of CSV rows, against the C library's.
#include <algorithm>
#include <string>

#include "engine/codecs/decimals.h"
#include "fuzz/fuzz.h"

namespace dlio::fuzz {

void csv(Bytes input) {
  const int extra_fields = static_cast<int8_t>(take_byte(input));
  const int64_t fields = std::count(input.begin(), input.end(), ',') + 1;
  std::vector<double> numbers(std::max<int64_t>(fields + extra_fields, 1));
  if (!parse_short_decimals(input, numbers.data(), numbers.size())) fail("it is left to Arrow");
  expect(int64_t(numbers.size()) == fields, "a row of another width is declined");
  const std::string row(as_text(input));
  size_t at = 0;
  for (const double& number : numbers) {
    char* end;
    const double expected = std::strtod(row.c_str() + at, &end);
    expect(std::memcmp(&number, &expected, sizeof number) == 0, "a number has the bits that strtod gives");
    at = end - row.c_str();
    if (&number != &numbers.back()) expect(row[at++] == ',', "a comma follows a number");
  }
  expect(row.find_first_not_of("\r\n", at) == row.npos, "only the line's end follows the last number");
}

}  // namespace dlio::fuzz
