// Takes one stored sample through its transforms and into its slot of a batch.
#pragma once

#include <functional>
#include <optional>

#include "engine/codecs/image.h"
#include "engine/transforms/geometry.h"

namespace dlio {

// An array, or the bytes of a JPEG or PNG file.
struct Sample {
  Array array;
  bool encoded = false;
};

// Gives the dense memory for a result of this type and shape.
using Slot = std::function<uint8_t*(DType, const Shape&)>;

struct Renderer {
  std::vector<Transform> transforms;
  std::optional<DType> dtype;  // if unset, the stored type, or a float after Normalize
  bool channels_first = false;
  std::optional<PixelKind> kept_image;  // what every image must be. If unset, all are decoded to 8-bit RGB

  bool leaves_unchanged(DType stored, size_t rank) const;
  // Gives the number of bytes that were decoded, or taken as they were.
  int64_t render(const Sample& sample, const SampleKey& key, const Slot& slot) const;
};

}  // namespace dlio
