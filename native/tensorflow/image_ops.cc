// The kernels behind dlio_imagepipe/tf_ops.py.
#include <algorithm>
#include <cstring>

#include "engine/bytes.h"
#include "engine/transforms/warp.h"
#include "tensorflow/c_api.h"

namespace dlio::tf {
namespace {

std::array<int64_t, 2> pair_input(const Call& call, int index, const char* name) {
  const Array pair = call.input(index);
  if (pair.shape != Shape{2}) {
    fail<std::invalid_argument>("The ", name, " must be two integers, but has the shape ", describe(pair.shape));
  }
  return load<std::array<int64_t, 2>>(pair.data);
}

void crop_one(Array image, const Transform& transform, const SampleKey& key, uint8_t* to, const Shape& to_strides) {
  const Crop crop = std::get<Crop>(resolve({transform}, key, image.shape).front());
  if (!crop.lies_within(image.shape)) std::memset(to, 0, crop.size[0] * to_strides[0]);
  for (size_t axis = 0; axis < 2; ++axis) {
    image.narrow(axis, crop.start[axis], std::min(crop.size[axis], image.shape[axis]));
  }
  copy(image, to, to_strides);
}

void random_crop(const Call& call) {
  const Array images = call.input(0);
  if (images.shape.size() < 2 || images.shape.size() > 4) {
    fail<std::invalid_argument>("Images must have rank 2 (HW), 3 (HWC) or 4 (NHWC), but have the shape ",
                                describe(images.shape));
  }
  const auto [height, width] = pair_input(call, 1, "size");
  const auto [seed, stream] = pair_input(call, 2, "seed");
  if (height < 1 || width < 1) fail<std::invalid_argument>("The size ", describe({height, width}), " is not positive");
  const Transform transform{Transform::kRandomCrop, {height, width}, {}, call.scalar_input(3) != 0};
  const bool batched = images.shape.size() == 4;
  Shape shape = images.shape;
  shape[batched] = height;
  shape[batched + 1] = width;
  uint8_t* to = call.allocate_output(0, images.dtype, shape);
  const Shape strides = dense_strides({shape.begin() + batched, shape.end()}, images.dtype.size);
  for (int64_t i = 0; i < (batched ? shape[0] : 1); ++i) {
    const SampleKey key{uint64_t(seed), uint32_t(i), uint64_t(stream)};
    crop_one(batched ? images.item(i) : images, transform, key, to + i * height * strides[0], strides);
  }
}

void transform(const Call& call) {
  const Array images = call.input(0), matrices = call.input(1), fill = call.input(3);
  if (images.shape.size() != 4 || !fill.shape.empty() ||
      (matrices.shape != Shape{1, 8} && matrices.shape != Shape{images.shape[0], 8})) {
    fail<std::invalid_argument>("Transforms of shape ", describe(matrices.shape), " do not fit images of shape ",
                                describe(images.shape));
  }
  uint8_t* to = call.allocate_output(0, images.dtype, images.shape);
  if (images.bytes() == 0) return;
  const Crop whole{{0, 0}, {images.shape[1], images.shape[2]}};
  Warp step{{}, call.scalar_input(2) != 0, load<double>(fill.data)};
  for (int64_t i = 0; i < images.shape[0]; ++i) {
    step.to_input = load<std::array<double, 8>>(matrices.item(i % matrices.shape[0]).data);
    warp(images.item(i), step, whole, to + i * images.strides[0]);
  }
}

[[maybe_unused]] const bool kRegistered =
    register_op<random_crop>({"DlioImagepipeRandomCrop",
                              {"images: T", "size: int64", "seed: int64", "pad: int64"},
                              {"cropped: T"},
                              {"T: type"},
                              false}) &&
    register_op<transform>({"DlioImagepipeTransform",
                            {"images: T", "transforms: double", "nearest: int64", "fill: double"},
                            {"transformed: T"},
                            {"T: type"},
                            false});

}  // namespace
}  // namespace dlio::tf
