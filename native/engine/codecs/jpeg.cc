// Chooses the decoder for a JPEG: ours for baseline images, and libjpeg-turbo for the rest. Their pixels are the same.
#include "engine/codecs/image.h"
#include "engine/codecs/jpeg_library.h"
#include "engine/codecs/jpeg_scan.h"
#include "engine/limits.h"

namespace dlio {
namespace {

constexpr int kMaxScans = 500;

// A file without its end marker is refused when it is opened, whichever decoder takes it.
void check_whole(Bytes file) {
  int scans = 0;
  for (int64_t at = 2; at + 1 < file.size;) {
    const void* found = std::memchr(file.data + at, 0xFF, file.size - 1 - at);
    if (!found) break;
    at = static_cast<const uint8_t*>(found) - file.data + 1;
    const uint8_t marker = file[at];
    const bool has_no_segment = marker < 0xC0 || marker == 0xFF || (marker >= kFirstRestart && marker <= kStartOfImage);
    if (has_no_segment) continue;
    if (marker == kEndOfImage) return;
    if (marker == 0xC3 || marker == 0xC7 || marker == 0xCB || marker == 0xCF) {
      fail("it is a lossless JPEG, which is not supported. Convert it to PNG");
    }
    if (marker == kStartOfScan && ++scans > kMaxScans)
      fail("the JPEG has more than the limit of ", kMaxScans, " scans");
    if (at + 4 > file.size) break;
    const bool is_frame = marker == 0xC0 || marker == 0xC1 || marker == 0xC2 || marker == 0xC9 || marker == 0xCA;
    if (is_frame && file[at + 3] != 8) {
      fail("it is a ", int{file[at + 3]}, "-bit JPEG, and only 8 bits are supported. Convert it to PNG");
    }
    at += 1 + big_endian(file, at + 1, 2);
  }
  fail("the JPEG is truncated: it has no end-of-image marker");
}

class BaselineJpeg : public Image {
 public:
  BaselineJpeg(Bytes file, const JpegHeader& header) : file_(file), header_(header) {
    check_image_size(height = header.height, width = header.width);
    check_file_holds(file, ceil_div(height, 8) * ceil_div(width, 8), *this);
  }

  Array decode(const Box& box) override {
    JpegPixels pixels(header_, box);
    return read_scan(header_, &pixels) ? pixels.finish() : open_with_libjpeg(file_)->decode(box);
  }

  void check() override {
    if (!read_scan(header_, nullptr)) open_with_libjpeg(file_)->check();
  }

 private:
  const Bytes file_;
  const JpegHeader header_;
};

}  // namespace

std::unique_ptr<Image> open_jpeg(Bytes file) {
  check_whole(file);
  const std::optional<JpegHeader> header = read_baseline_header(file);
  return header ? std::make_unique<BaselineJpeg>(file, *header) : open_with_libjpeg(file);
}

std::string jpeg_decoder_name() { return "built in for baseline images, " + libjpeg_name() + " for the rest"; }

}  // namespace dlio
