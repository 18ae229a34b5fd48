// The check of an image that another library will decode. Pillow, TensorFlow and DALI fill a cut JPEG with grey.
#pragma once

#include "engine/codecs/image.h"

namespace dlio {

// Fails where the engine's own decoder would. A PNG is not inflated, because those libraries report bad rows.
// A JPEG that this process has passed before is recognised by its size and checksum, and is not scanned again.
std::unique_ptr<Image> open_and_check(Bytes file);

}  // namespace dlio
