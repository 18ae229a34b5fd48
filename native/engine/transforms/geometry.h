// Turns transforms into concrete steps: a pure function of a sample's draws and shape, shared by every loader.
#pragma once

#include <array>
#include <variant>
#include <vector>

#include "engine/array.h"
#include "engine/random.h"

namespace dlio {

// One entry of dlio_imagepipe/transforms.py, which has checked its arguments.
struct Transform {
  enum Kind {
    kResize,
    kCenterCrop,
    kRandomCrop,
    kRandomResizedCrop,
    kRandomFlip,
    kRandomRotation,
    kProjective,
    kNormalize
  };

  Kind kind;
  Shape size;
  std::vector<double> numbers;
  bool pad = false;
  bool nearest = false;
  double fill = 0;
};

constexpr int kCropAttempts = 10;
constexpr int kDrawsPerTransform = 2 * kCropAttempts + 2;

// Over the leading axes. What lies outside the input is zero.
struct Crop {
  Shape start, size;

  bool lies_within(const Shape& shape) const;
};
struct Resize {
  int64_t height, width;
};
struct Flip {};
struct Warp {
  std::array<double, 8> to_input;  // TensorFlow's projective transform: from output (x, y) to input
  bool nearest;
  double fill;
};
struct Normalize {
  std::vector<double> mean, deviation;  // one value, or one for each position on the last axis
};
using Step = std::variant<Crop, Resize, Flip, Warp, Normalize>;

std::vector<Step> resolve(const std::vector<Transform>& transforms, const SampleKey& key, Shape shape);

// Anticlockwise, about the centre.
std::array<double, 8> rotation(double radians, int64_t height, int64_t width);

}  // namespace dlio
