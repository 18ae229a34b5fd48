#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <vector>

// clang-format off: jpeglib.h needs <cstdio>, and jerror.h needs jpeglib.h
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "engine/codecs/image.h"
#include "engine/codecs/jpeg_huffman.h"
#include "engine/limits.h"
#include "engine/memory.h"

#if !defined(LIBJPEG_TURBO_VERSION)
#error "The JPEG headers must be libjpeg-turbo's: only it can decode a crop."
#endif

namespace dlio {
namespace {

constexpr int kMaxScans = 500;

// libjpeg is never asked for the file's end, so that is looked for here.
void check_whole(Bytes file) {
  int scans = 0;
  for (int64_t at = 2; at + 1 < file.size;) {
    const void* found = std::memchr(file.data + at, 0xFF, file.size - 1 - at);
    if (!found) break;
    at = static_cast<const uint8_t*>(found) - file.data + 1;
    const uint8_t marker = file[at];
    const bool has_no_segment = marker < 0xC0 || marker == 0xFF || (marker >= 0xD0 && marker <= 0xD8);
    if (has_no_segment) continue;
    if (marker == 0xD9) return;
    if (marker == 0xC3 || marker == 0xC7 || marker == 0xCB || marker == 0xCF) {
      fail("it is a lossless JPEG, which is not supported. Convert it to PNG");
    }
    if (marker == 0xDA && ++scans > kMaxScans) fail("the JPEG has more than the limit of ", kMaxScans, " scans");
    if (at + 4 > file.size) break;
    const bool is_frame = marker == 0xC0 || marker == 0xC1 || marker == 0xC2 || marker == 0xC9 || marker == 0xCA;
    if (is_frame && file[at + 3] != 8) {
      fail("it is a ", int{file[at + 3]}, "-bit JPEG, and only 8 bits are supported. Convert it to PNG");
    }
    at += 1 + big_endian(file, at + 1, 2);
  }
  fail("the JPEG is truncated: it has no end-of-image marker");
}

// As Pillow converts it. JPEG files hold CMYK inverted.
void cmyk_to_rgb(uint8_t* row, int64_t width) {
  for (int64_t x = 0; x < width; ++x) {
    const int black = row[4 * x + 3];
    for (int channel = 0; channel < 3; ++channel) {
      const int ink = (255 - row[4 * x + channel]) * black + 128;
      row[3 * x + channel] = black - ((ink + (ink >> 8)) >> 8);
    }
  }
}

// The start of libjpeg's private jpeg_entropy_decoder. Versions that have not been checked keep their own decoder.
struct EntropyMethods {
  void (*start_pass)(j_decompress_ptr);
  boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW*);
};
constexpr bool kEntropyMethodsAreKnown =
    LIBJPEG_TURBO_VERSION_NUMBER >= 2000000 && LIBJPEG_TURBO_VERSION_NUMBER < 3003000;

class Jpeg : public Image {
 public:
  Jpeg() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = [](j_common_ptr state) { std::longjmp(static_cast<Jpeg*>(state->client_data)->escape_, 1); };
    // On these warnings libjpeg would go on with made-up pixels.
    errors_.emit_message = [](j_common_ptr state, int level) {
      const int code = state->err->msg_code;
      if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
                        code == JWRN_MUST_RESYNC)) {
        state->err->error_exit(state);
      }
    };
  }
  ~Jpeg() override { jpeg_destroy_decompress(&state_); }

  void read_header(Bytes file) {
    guarded([&] {
      jpeg_create_decompress(&state_);
      jpeg_mem_src(&state_, file.data, file.size);
      jpeg_read_header(&state_, TRUE);
    });
    check_image_size(height = state_.image_height, width = state_.image_width);
    // Huffman coding spends at least a bit on each block. A progressive image would be allocated whole to find out.
    const int64_t blocks = int64_t{state_.comp_info[0].width_in_blocks} * state_.comp_info[0].height_in_blocks;
    if (!state_.arith_code && blocks / 8 > file.size) {
      fail("the JPEG is truncated: ", file.size, " bytes cannot hold ", width, " x ", height, " pixels");
    }
  }

  Array decode(const Box& box) override {
    const bool cmyk = state_.num_components == 4;
    state_.out_color_space = cmyk ? JCS_CMYK : JCS_RGB;
    // Chroma is interpolated from its neighbours, so a margin keeps the crop's edge equal to a full decode.
    const int64_t margin = state_.max_h_samp_factor > 1 ? 3 * state_.max_h_samp_factor : 0;
    JDIMENSION left = std::max<int64_t>(box.left - margin, 0);
    JDIMENSION columns = std::min(box.left + box.width + margin, width) - left;
    guarded([&] {
      jpeg_start_decompress(&state_);
      jpeg_crop_scanline(&state_, &left, &columns);
    });
    use_our_huffman_decoder(left, columns);

    thread_local Scratch scratch;
    const int64_t stride = round_up(int64_t{columns} * state_.output_components, 32);
    uint8_t* pixels = scratch.reserve(stride * (box.height + 1));
    std::vector<JSAMPROW> rows(box.height);
    for (int64_t y = 0; y < box.height; ++y) rows[y] = pixels + y * stride;
    guarded([&] {
      jpeg_skip_scanlines(&state_, box.top);
      for (int64_t y = 0; y < box.height;) y += jpeg_read_scanlines(&state_, &rows[y], box.height - y);
      check_rest(pixels + stride * box.height);
    });
    if (cmyk) {
      for (JSAMPROW row : rows) cmyk_to_rgb(row, columns);
    }
    return {pixels + 3 * (box.left - left), kUint8, {box.height, box.width, 3}, {stride, 3, 1}};
  }

  // An image of several scans is read whole when decompression starts.
  void check() override {
    guarded([&] { jpeg_start_decompress(&state_); });
    use_our_huffman_decoder(0, 0);
    std::vector<JSAMPLE> row(round_up(width * state_.output_components, 32));
    guarded([&] {
      if (!scan_) return check_rest(row.data());
      if (!scan_->is_complete()) ERREXIT(&state_, JWRN_HIT_MARKER);
    });
  }

 private:
  void use_our_huffman_decoder(int64_t left, int64_t columns) {
    thread_local const auto scan = std::make_unique<HuffmanScan>();
    if (!kEntropyMethodsAreKnown || !scan->prepare(state_, left, columns)) return;
    scan_ = scan.get();
    reinterpret_cast<EntropyMethods*>(state_.entropy)->decode_mcu = [](j_decompress_ptr state, JBLOCKROW* blocks) {
      if (!static_cast<Jpeg*>(state->client_data)->scan_->read_mcu(blocks)) ERREXIT(state, JWRN_HIT_MARKER);
      return boolean(TRUE);
    };
  }

  // A scan that was cut below the crop, and then given an end marker, is still a truncated image.
  void check_rest(JSAMPROW spare_row) {
    if (scan_) {
      scan_->skip_to_last_interval();
      if (!scan_->is_complete()) ERREXIT(&state_, JWRN_HIT_MARKER);
    } else if (!jpeg_input_complete(&state_) && state_.output_scanline < height) {
      jpeg_skip_scanlines(&state_, height - 1 - state_.output_scanline);
      jpeg_read_scanlines(&state_, &spare_row, 1);
    }
  }

  // libjpeg reports errors by longjmp, so `calls` must own nothing that has a destructor.
  template <class Calls>
  __attribute__((noinline)) void guarded(const Calls& calls) {
    if (setjmp(escape_) == 0) return calls();
    if (errors_.msg_code == JWRN_HIT_MARKER) fail("the JPEG's scan ends before its last row (premature end of data)");
    char message[JMSG_LENGTH_MAX];
    errors_.format_message(reinterpret_cast<j_common_ptr>(&state_), message);
    fail("the JPEG is damaged or of an unsupported kind: ", message);
  }

  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  std::jmp_buf escape_;
  HuffmanScan* scan_ = nullptr;  // null: libjpeg keeps its own decoder
};

}  // namespace

std::unique_ptr<Image> open_jpeg(Bytes file) {
  check_whole(file);
  auto image = std::make_unique<Jpeg>();
  image->read_header(file);
  return image;
}

std::string jpeg_library_name() {
  constexpr int kVersion = LIBJPEG_TURBO_VERSION_NUMBER;
  return "libjpeg-turbo " + std::to_string(kVersion / 1000000) + '.' + std::to_string(kVersion / 1000 % 1000) + '.' +
         std::to_string(kVersion % 1000) + (kEntropyMethodsAreKnown ? ", with our baseline Huffman decoder" : "");
}

}  // namespace dlio
