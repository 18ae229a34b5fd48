#pragma once

#include <memory>

#include "engine/array.h"
#include "engine/bytes.h"

namespace dlio {

struct Box {
  int64_t top, left, height, width;
};

// How an image arrives when it keeps its depth.
struct PixelKind {
  int bits = 8;  // 8 or 16
  bool grey = false;

  std::string name() const { return std::to_string(bits) + (grey ? "-bit grey" : "-bit RGB"); }
};

// An image whose header has been read and whose framing is known to be whole.
class Image {
 public:
  virtual ~Image() = default;
  // RGB uint8, once. The pixels last until this thread decodes another image.
  virtual Array decode(const Box& box) = 0;
  // The same, but of the image's own `kind`. Grey pixels have no axis of channels.
  virtual Array decode_own_kind(const Box& box) { return decode(box); }
  // In place of `decode`: fails where that would, for any box, but makes no pixels.
  virtual void check() = 0;

  // For a caller that wants a type of more than 8 bits, in which high bytes would pass for the stored values.
  void refuse_wide_values() const {
    if (kind.bits == 8) return;
    fail<Misfit>(
        "it is a 16-bit PNG, but images are decoded to 8 bits, so the dtype would hold only the high bytes. "
        "Set keep_depth=True (workload.dataset.keep_depth=true), or give no dtype");
  }

  int64_t height = 0;
  int64_t width = 0;
  PixelKind kind;
};

std::unique_ptr<Image> open_jpeg(Bytes file);
std::unique_ptr<Image> open_png(Bytes file);
std::string jpeg_decoder_name();

inline std::unique_ptr<Image> open_image(Bytes file) {
  if (starts_with(file, "\xFF\xD8\xFF")) return open_jpeg(file);
  if (starts_with(file, "\x89PNG\r\n\x1A\n")) return open_png(file);
  fail(file.empty() ? "it is empty" : "it is neither a JPEG nor a PNG image");
}

}  // namespace dlio
