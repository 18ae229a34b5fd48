// The rarer kinds of JPEG, such as progressive and CMYK, which libjpeg-turbo decodes.
#pragma once

#include "engine/codecs/image.h"

namespace dlio {

// The file must be known to have its end marker.
std::unique_ptr<Image> open_with_libjpeg(Bytes file);
std::string libjpeg_name();

// Huffman coding spends at least a bit on each block. This refuses an image before memory is taken for its blocks.
inline void check_file_holds(Bytes file, int64_t blocks, const Image& image) {
  if (blocks / 8 <= file.size) return;
  fail("the JPEG is truncated: ", file.size, " bytes cannot hold ", image.width, " x ", image.height, " pixels");
}

}  // namespace dlio
