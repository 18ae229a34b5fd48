#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "engine/errors.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "stored numbers are loaded as little-endian");

namespace dlio {

// A view of elements that it does not own.
template <class T>
struct View {
  const T* data = nullptr;
  int64_t size = 0;

  bool empty() const { return size == 0; }
  const T& operator[](int64_t index) const { return data[index]; }
  const T* begin() const { return data; }
  const T* end() const { return data + size; }

  View slice(int64_t offset, int64_t count) const {
    if (offset < 0 || count < 0 || offset > size || count > size - offset) fail("it is truncated or damaged");
    return {data + offset, count};
  }
  View from(int64_t offset) const { return slice(offset, offset < 0 ? 0 : size - offset); }
};

using Bytes = View<uint8_t>;
using Words = View<int64_t>;

inline std::string_view as_text(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data), static_cast<size_t>(bytes.size)};
}

inline bool starts_with(Bytes bytes, std::string_view prefix) {
  return as_text(bytes).substr(0, prefix.size()) == prefix;
}

// Stored data may be unaligned, so values are copied.
template <class T>
T load(const uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(uint8_t* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

template <class T>
T little_endian(Bytes bytes, int64_t offset) {
  return load<T>(bytes.slice(offset, sizeof(T)).data);
}

inline uint32_t big_endian(Bytes bytes, int64_t offset, int width) {
  uint32_t value = 0;
  for (uint8_t byte : bytes.slice(offset, width)) value = value << 8 | byte;
  return value;
}

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return value / divisor + (value % divisor != 0); }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

}  // namespace dlio
