// The commonest numbers of CSV files, which Arrow takes several times as long to split and convert.
#pragma once

#include "engine/bytes.h"

namespace dlio {

// Converts exactly `count` fields such as 12 or -0.5, with commas between them and a line's end after the last.
// Returns false for any other row, which is for Arrow to judge.
bool parse_short_decimals(Bytes row, double* to, int64_t count);

}  // namespace dlio
