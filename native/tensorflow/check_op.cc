// TensorFlow's decoders fill a JPEG that was cut with grey, so the loader tensorflow has the engine check each image.
#include <array>

#include "engine/checked_images.h"
#include "tensorflow/c_api.h"

namespace dlio::tf {
namespace {

// `wide`: the pixels are wanted in a type of more than 8 bits. The output is the image's height and width.
void check(const Call& call) {
  const Array file = call.input(0);
  const auto image = open_and_check({file.data, file.bytes()});
  if (call.scalar_input(1)) image->refuse_wide_values();
  store(call.allocate_output(0, kInt64, {2}), std::array{image->height, image->width});
}

// Stateful, so that no optimisation drops it where its output is unused.
[[maybe_unused]] const bool kRegistered =
    register_op<check>({"DlioImagepipeCheckImage", {"file: uint8", "wide: int64"}, {"sides: int64"}, {}, true});

}  // namespace
}  // namespace dlio::tf
