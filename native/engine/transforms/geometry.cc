#include "engine/transforms/geometry.h"

#include <algorithm>
#include <cmath>

#include "engine/errors.h"

namespace dlio {
namespace {

constexpr const char* kNames[] = {"Resize",     "CenterCrop",     "RandomCrop", "RandomResizedCrop",
                                  "RandomFlip", "RandomRotation", "Projective", "Normalize"};

struct Draws {
  const SampleKey& key;
  uint32_t transform;

  double operator[](uint32_t number) const { return key.draw(transform, number); }
  double between(uint32_t number, double low, double high) const { return low + (*this)[number] * (high - low); }
  int64_t offset(uint32_t number, int64_t slack) const { return (*this)[number] * (std::max<int64_t>(slack, 0) + 1); }
};

// Rounds a half to the even neighbour, as torchvision does.
int64_t rounded(double value) { return std::nearbyint(value); }

Crop resized_crop_box(const Transform& transform, const Draws& draws, int64_t height, int64_t width) {
  const double least_area = transform.numbers[0], most_area = transform.numbers[1];
  const double least_ratio = transform.numbers[2], most_ratio = transform.numbers[3];
  for (int attempt = 0; attempt < kCropAttempts; ++attempt) {
    const double area = double(height * width) * draws.between(2 * attempt, least_area, most_area);
    const double ratio = std::exp(draws.between(2 * attempt + 1, std::log(least_ratio), std::log(most_ratio)));
    const int64_t rows = rounded(std::sqrt(area / ratio)), columns = rounded(std::sqrt(area * ratio));
    if (rows > 0 && rows <= height && columns > 0 && columns <= width) {
      return {{draws.offset(2 * kCropAttempts, height - rows), draws.offset(2 * kCropAttempts + 1, width - columns)},
              {rows, columns}};
    }
  }
  const int64_t rows = std::clamp<int64_t>(rounded(width / least_ratio), 1, height);
  const int64_t columns = std::clamp<int64_t>(rounded(height * most_ratio), 1, width);
  return {{(height - rows) / 2, (width - columns) / 2}, {rows, columns}};
}

Crop random_crop(const Transform& transform, const Draws& draws, const Shape& shape) {
  Crop crop{{}, transform.size};
  for (size_t axis = 0; axis < crop.size.size(); ++axis) {
    if (shape[axis] < crop.size[axis] && !transform.pad) {
      fail<Misfit>("a sample of shape ", describe(shape), " is smaller than the crop ", describe(crop.size),
                   ". Use a smaller crop, or pad=True");
    }
    crop.start.push_back(draws.offset(axis, shape[axis] - crop.size[axis]));
  }
  return crop;
}

Crop center_crop(const Shape& size, const Shape& shape) {
  Crop crop{{}, size};
  for (size_t axis = 0; axis < size.size(); ++axis) {
    const int64_t slack = shape[axis] - size[axis];
    crop.start.push_back(slack < 0 ? slack / 2 : rounded(slack / 2.0));
  }
  return crop;
}

Resize resize_to(const Shape& size, int64_t height, int64_t width) {
  if (size.size() == 2) return {size[0], size[1]};
  const int64_t shorter = std::min(height, width);
  return {size[0] * height / shorter, size[0] * width / shorter};
}

// The rotation is anticlockwise, about the centre.
std::array<double, 8> rotation(double radians, int64_t height, int64_t width) {
  const double cos = std::cos(radians), sin = std::sin(radians), x = (width - 1) / 2.0, y = (height - 1) / 2.0;
  return {cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y, 0, 0};
}

Normalize normalize(const Transform& transform, const Shape& shape) {
  const int64_t channels = transform.numbers.size() / 2;
  if (channels > 1 && (shape.empty() || shape.back() != channels)) {
    fail<Misfit>("Normalize has ", channels, " channels, but the last axis of the shape ", describe(shape), " has not");
  }
  const auto middle = transform.numbers.begin() + channels;
  return {{transform.numbers.begin(), middle}, {middle, transform.numbers.end()}};
}

void check_axes(const Transform& transform, const Shape& shape) {
  if (transform.kind == Transform::kNormalize) return;
  const size_t least = std::max<size_t>(transform.size.size(), 2);
  const size_t most = transform.kind == Transform::kRandomFlip ? 4 : least + 1;
  if (shape.size() < least || shape.size() > most || byte_count(shape, 1) == 0) {
    fail<Misfit>(kNames[transform.kind], " needs samples of ", least, " to ", most, " axes, none empty, not the shape ",
                 describe(shape));
  }
}

}  // namespace

bool Crop::lies_within(const Shape& shape) const {
  for (size_t axis = 0; axis < size.size(); ++axis) {
    if (start[axis] < 0 || start[axis] + size[axis] > shape[axis]) return false;
  }
  return true;
}

std::vector<Step> resolve(const std::vector<Transform>& transforms, const SampleKey& key, Shape shape,
                          uint32_t first_position) {
  std::vector<Step> steps;
  const auto crop = [&](const Crop& step) {
    std::copy(step.size.begin(), step.size.end(), shape.begin());
    steps.push_back(step);
  };
  const auto resize = [&](const Shape& size) {
    const Resize step = resize_to(size, shape[0], shape[1]);
    shape[0] = step.height;
    shape[1] = step.width;
    steps.push_back(step);
  };
  for (uint32_t position = 0; position < transforms.size(); ++position) {
    const Transform& transform = transforms[position];
    const Draws draws{key, first_position + position};
    check_axes(transform, shape);
    Warp warp{{}, transform.nearest, transform.fill};
    switch (transform.kind) {
      case Transform::kRandomResizedCrop:
        crop(resized_crop_box(transform, draws, shape[0], shape[1]));
        [[fallthrough]];
      case Transform::kResize:
        resize(transform.size);
        break;
      case Transform::kCenterCrop:
        crop(center_crop(transform.size, shape));
        break;
      case Transform::kRandomCrop:
        crop(random_crop(transform, draws, shape));
        break;
      case Transform::kRandomFlip:
        if (draws[0] < transform.numbers[0]) steps.push_back(Flip{});
        break;
      case Transform::kRandomRotation:
        warp.to_input = rotation(draws.between(0, transform.numbers[0], transform.numbers[1]), shape[0], shape[1]);
        steps.push_back(warp);
        break;
      case Transform::kProjective:
        std::copy_n(transform.numbers.begin(), warp.to_input.size(), warp.to_input.begin());
        steps.push_back(warp);
        break;
      case Transform::kNormalize:
        steps.push_back(normalize(transform, shape));
        break;
    }
  }
  return steps;
}

}  // namespace dlio
