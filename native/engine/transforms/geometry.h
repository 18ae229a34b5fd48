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

// A crop of the leading axes. Any part of it that lies outside the input is filled with zeros.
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

// A transform's random draws depend on its position in the job's list. `first_position` is that of `transforms[0]`.
std::vector<Step> resolve(const std::vector<Transform>& transforms, const SampleKey& key, Shape shape,
                          uint32_t first_position = 0);

}  // namespace dlio
