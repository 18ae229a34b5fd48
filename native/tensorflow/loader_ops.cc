// The two ops that the loader tensorflow adds to stock tf.data, so that it refuses and crops as the other loaders do.
#include <algorithm>
#include <array>

#include "engine/checked_images.h"
#include "engine/transforms/geometry.h"
#include "tensorflow/c_api.h"

namespace dlio::tf {
namespace {

template <class T>
std::vector<T> vector_input(const Call& call, int index) {
  const Array values = call.input(index);
  const auto* first = reinterpret_cast<const T*>(values.data);
  return {first, first + values.bytes() / sizeof(T)};
}

template <class T>
void output_vector(const Call& call, int index, DType dtype, const std::vector<T>& values) {
  std::copy(values.begin(), values.end(),
            reinterpret_cast<T*>(call.allocate_output(index, dtype, {int64_t(values.size())})));
}

// Outputs the image's height and width. `wide` says that the pixels are wanted in a type of more than 8 bits.
void check_image(const Call& call) {
  const Array file = call.input(0);
  const auto image = open_and_check({file.data, file.bytes()});
  if (call.scalar_input(1)) image->refuse_wide_values();
  store(call.allocate_output(0, kInt64, {2}), std::array{image->height, image->width});
}

// Works out one transform's geometry for one sample, and touches no pixel. A crop has a start and a size, a resize
// a size, a warp eight numbers, and a flip one number, which is 1 if it was drawn. Other outputs are empty.
void geometry(const Call& call) {
  const Shape settings = vector_input<int64_t>(call, 0);  // the seed, the transform's position, its kind, and pad
  const Transform transform{Transform::Kind(settings.at(2)), vector_input<int64_t>(call, 1),
                            vector_input<double>(call, 2), settings.at(3) != 0};
  const SampleKey key{uint64_t(settings[0]), uint32_t(call.scalar_input(3)), uint64_t(call.scalar_input(4))};
  const std::vector<Step> steps = resolve({transform}, key, vector_input<int64_t>(call, 5), settings[1]);
  Crop box;
  std::vector<double> numbers;
  if (transform.kind == Transform::kRandomFlip) {
    numbers.push_back(!steps.empty());
  } else if (const auto* crop = std::get_if<Crop>(&steps.at(0))) {
    box = *crop;
  } else if (const auto* resize = std::get_if<Resize>(&steps[0])) {
    box.size = {resize->height, resize->width};
  } else if (const auto* warp = std::get_if<Warp>(&steps[0])) {
    numbers.assign(warp->to_input.begin(), warp->to_input.end());
  }
  output_vector(call, 0, kInt64, box.start);
  output_vector(call, 1, kInt64, box.size);
  output_vector(call, 2, kFloat64, numbers);
}

// The check is stateful, so that no optimisation drops it where its output is unused.
[[maybe_unused]] const bool kRegistered =
    register_op<check_image>({"DlioImagepipeCheckImage", {"file: uint8", "wide: int64"}, {"sides: int64"}, {}, true}) &&
    register_op<geometry>(
        {"DlioImagepipeGeometry",
         {"settings: int64", "sides: int64", "arguments: double", "epoch: int64", "id: int64", "shape: int64"},
         {"start: int64", "size: int64", "numbers: double"},
         {},
         false});

}  // namespace
}  // namespace dlio::tf
