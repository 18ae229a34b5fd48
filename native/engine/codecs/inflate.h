#pragma once

#include <string>

#include "engine/bytes.h"

namespace dlio {

enum class Wrapper { kZlib, kRaw };

// Inflates a whole stream and gives its size. More than `capacity` is a DataError.
int64_t inflate(Bytes stream, Wrapper wrapper, uint8_t* to, int64_t capacity);
// Inflates what the start of a stream holds, up to `capacity`.
int64_t inflate_prefix(Bytes start, Wrapper wrapper, uint8_t* to, int64_t capacity);

std::string inflater_name();

}  // namespace dlio
