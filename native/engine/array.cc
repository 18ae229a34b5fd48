#include "engine/array.h"

#include <algorithm>
#include <cstring>

#include "engine/errors.h"

namespace dlio {

std::string DType::name() const {
  if (kind == 'b') return "bool";
  const char* family = kind == 'u' ? "uint" : kind == 'i' ? "int" : kind == 'f' ? "float" : "complex";
  return family + std::to_string(size * 8);
}

DType numeric_dtype(int64_t kind, int64_t size) {
  const bool power_of_two = size > 0 && (size & (size - 1)) == 0;
  const bool known = (kind == 'b' && size == 1) || ((kind == 'u' || kind == 'i') && size <= 8) ||
                     (kind == 'f' && size >= 2 && size <= 16) || (kind == 'c' && size >= 8 && size <= 32);
  if (!power_of_two || !known) fail("it holds no numeric samples");
  return {static_cast<char>(kind), static_cast<int>(size)};
}

std::string describe(const Shape& shape) {
  std::string text;
  for (int64_t side : shape) text += (text.empty() ? "" : ", ") + std::to_string(side);
  return "(" + text + (shape.size() == 1 ? ",)" : ")");
}

int64_t byte_count(const Shape& shape, int64_t item_size) {
  // Empty axes count as one here, so that no stride of an accepted shape can overflow either.
  int64_t bytes = item_size;
  for (int64_t side : shape) {
    if (side < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(side, 1), &bytes) || bytes > int64_t{1} << 60) {
      fail("the shape ", describe(shape), " is past the limit on an array's size");
    }
  }
  return std::count(shape.begin(), shape.end(), 0) ? 0 : bytes;
}

Shape dense_strides(const Shape& shape, int64_t item_size) {
  Shape strides(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = item_size;
    item_size *= shape[axis];
  }
  return strides;
}

Array Array::dense(const uint8_t* data, DType dtype, const Shape& shape) {
  return {data, dtype, shape, dense_strides(shape, dtype.size)};
}

Array Array::item(int64_t index) const {
  return {data + index * strides[0], dtype, {shape.begin() + 1, shape.end()}, {strides.begin() + 1, strides.end()}};
}

void Array::narrow(size_t axis, int64_t start, int64_t size) {
  data += start * strides[axis];
  shape[axis] = size;
}

void Array::reverse(size_t axis) {
  if (shape[axis] == 0) return;
  data += (shape[axis] - 1) * strides[axis];
  strides[axis] = -strides[axis];
}

void Array::move_to_front(size_t axis) {
  for (Shape* axes : {&shape, &strides}) std::rotate(axes->begin(), axes->begin() + axis, axes->begin() + axis + 1);
}

namespace {

// A size known at compile time turns each memcpy into a move or two. 0: the size is `block`.
template <int kBlock>
void copy_blocks(const Shape& shape, const Array& from, uint8_t* to, const Shape& to_strides, int64_t block) {
  const int64_t count = shape.back();
  const int64_t from_step = from.strides[shape.size() - 1], to_step = to_strides[shape.size() - 1];
  for_each_row(shape, from.data, from.strides, to, to_strides, [=](const uint8_t* source, uint8_t* target) {
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(target + i * to_step, source + i * from_step, kBlock ? kBlock : block);
    }
  });
}

}  // namespace

void copy(const Array& from, uint8_t* to, const Shape& to_strides) {
  if (from.bytes() == 0) return;
  size_t rank = from.shape.size();
  int64_t block = from.dtype.size;
  while (rank && (from.shape[rank - 1] == 1 || (from.strides[rank - 1] == block && to_strides[rank - 1] == block))) {
    block *= from.shape[--rank];
  }
  if (rank == 0) return void(std::memcpy(to, from.data, block));
  const auto copier = block == 1   ? copy_blocks<1>
                      : block == 2 ? copy_blocks<2>
                      : block == 3 ? copy_blocks<3>
                      : block == 4 ? copy_blocks<4>
                      : block == 8 ? copy_blocks<8>
                                   : copy_blocks<0>;
  copier({from.shape.begin(), from.shape.begin() + rank}, from, to, to_strides, block);
}

void copy(const Array& from, uint8_t* dense_to) { copy(from, dense_to, dense_strides(from.shape, from.dtype.size)); }

}  // namespace dlio
