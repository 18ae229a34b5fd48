#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace dlio {

// NumPy's kind letter and item size.
struct DType {
  char kind = 'u';
  int size = 1;

  bool operator==(const DType& other) const { return kind == other.kind && size == other.size; }
  bool operator!=(const DType& other) const { return !(*this == other); }
  std::string name() const;
};

constexpr DType kUint8{'u', 1};
constexpr DType kInt64{'i', 8};
constexpr DType kFloat32{'f', 4};
constexpr DType kFloat64{'f', 8};

// Refuses what is not a number.
DType numeric_dtype(int64_t kind, int64_t size);

using Shape = std::vector<int64_t>;

std::string describe(const Shape& shape);
// Refuses a product that overflows.
int64_t byte_count(const Shape& shape, int64_t item_size);
Shape dense_strides(const Shape& shape, int64_t item_size);

// A strided view. Crops, flips and transposes only change the view; `copy` does the work once.
struct Array {
  const uint8_t* data = nullptr;
  DType dtype;
  Shape shape;
  Shape strides;  // in bytes

  static Array dense(const uint8_t* data, DType dtype, const Shape& shape);
  int64_t bytes() const { return byte_count(shape, dtype.size); }
  Array item(int64_t index) const;
  void narrow(size_t axis, int64_t start, int64_t size);
  void reverse(size_t axis);
  void move_to_front(size_t axis);
};

void copy(const Array& from, uint8_t* to, const Shape& to_strides);
void copy(const Array& from, uint8_t* dense_to);

// Calls row(from, to) for each line along the last axis of a shape that has one.
template <class Row>
void for_each_row(const Shape& shape, const uint8_t* from, const Shape& from_strides, uint8_t* to,
                  const Shape& to_strides, const Row& row, size_t axis = 0) {
  if (axis + 1 == shape.size()) return row(from, to);
  for (int64_t i = 0; i < shape[axis]; ++i) {
    for_each_row(shape, from + i * from_strides[axis], from_strides, to + i * to_strides[axis], to_strides, row,
                 axis + 1);
  }
}

}  // namespace dlio
