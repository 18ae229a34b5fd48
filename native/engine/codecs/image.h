#pragma once

#include <memory>

#include "engine/array.h"
#include "engine/bytes.h"

namespace dlio {

struct Box {
  int64_t top, left, height, width;
};

// An image whose header has been read and whose file is known to be whole.
class Image {
 public:
  virtual ~Image() = default;
  // RGB uint8, once. The pixels last until this thread decodes another image.
  virtual Array decode(const Box& box) = 0;

  int64_t height = 0;
  int64_t width = 0;
};

std::unique_ptr<Image> open_jpeg(Bytes file);
std::unique_ptr<Image> open_png(Bytes file);
std::string jpeg_library_name();

inline std::unique_ptr<Image> open_image(Bytes file) {
  if (starts_with(file, "\xFF\xD8\xFF")) return open_jpeg(file);
  if (starts_with(file, "\x89PNG\r\n\x1A\n")) return open_png(file);
  fail(file.empty() ? "it is empty" : "it is neither a JPEG nor a PNG image");
}

}  // namespace dlio
