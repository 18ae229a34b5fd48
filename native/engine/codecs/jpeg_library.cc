#include "engine/codecs/jpeg_library.h"

#include <algorithm>
#include <csetjmp>
#include <cstdio>
#include <optional>
#include <vector>

// clang-format off: jpeglib.h needs <cstdio>, and jerror.h needs jpeglib.h
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "engine/codecs/jpeg_scan.h"
#include "engine/limits.h"
#include "engine/memory.h"

#if !defined(LIBJPEG_TURBO_VERSION)
#error "The JPEG headers must be libjpeg-turbo's: only it can decode a crop."
#endif

namespace dlio {
namespace {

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

// With 512 bytes a block at hand, libjpeg takes a quicker path, which reads an invalid Huffman code as zero and does
// not warn. So it gets the file in smaller pieces.
struct PiecewiseSource : jpeg_source_mgr {
  explicit PiecewiseSource(Bytes file) : jpeg_source_mgr{}, end(file.end()) {
    next_input_byte = next_piece = file.data;
    init_source = term_source = [](j_decompress_ptr) {};
    resync_to_restart = jpeg_resync_to_restart;
    fill_input_buffer = [](j_decompress_ptr state) {
      auto& source = *static_cast<PiecewiseSource*>(state->src);
      if (source.next_piece == source.end) ERREXIT(state, JWRN_JPEG_EOF);
      source.next_input_byte = source.next_piece;
      source.next_piece += source.bytes_in_buffer = std::min<int64_t>(source.end - source.next_piece, 500);
      return boolean(TRUE);
    };
    skip_input_data = [](j_decompress_ptr state, long count) {
      auto& source = *static_cast<PiecewiseSource*>(state->src);
      source.next_input_byte += std::clamp<int64_t>(count, 0, source.end - source.next_input_byte);
      source.next_piece = source.next_input_byte;
      source.bytes_in_buffer = 0;
    };
  }

  const uint8_t *next_piece, *end;
};

class LibraryJpeg : public Image {
 public:
  LibraryJpeg() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = [](j_common_ptr state) {
      std::longjmp(static_cast<LibraryJpeg*>(state->client_data)->escape_, 1);
    };
    // On these warnings libjpeg would go on with made-up pixels.
    errors_.emit_message = [](j_common_ptr state, int level) {
      const int code = state->err->msg_code;
      if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
                        code == JWRN_MUST_RESYNC)) {
        state->err->error_exit(state);
      }
    };
  }
  ~LibraryJpeg() override { jpeg_destroy_decompress(&state_); }

  void read_header(Bytes file) {
    guarded([&] {
      jpeg_create_decompress(&state_);
      state_.src = &source_.emplace(file);
      jpeg_read_header(&state_, TRUE);
    });
    check_image_size(height = state_.image_height, width = state_.image_width);
    const int64_t blocks = int64_t{state_.comp_info[0].width_in_blocks} * state_.comp_info[0].height_in_blocks;
    if (!state_.arith_code) check_file_holds(file, blocks, *this);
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
    std::vector<JSAMPLE> row(round_up(width * state_.output_components, 32));
    guarded([&] { check_rest(row.data()); });
  }

 private:
  // A scan that was cut below the crop, and then given an end marker, is still a truncated image.
  void check_rest(JSAMPROW spare_row) {
    if (!jpeg_input_complete(&state_) && state_.output_scanline < height) {
      jpeg_skip_scanlines(&state_, height - 1 - state_.output_scanline);
      jpeg_read_scanlines(&state_, &spare_row, 1);
    }
  }

  // libjpeg reports errors by longjmp, so `calls` must own nothing that has a destructor.
  template <class Calls>
  __attribute__((noinline)) void guarded(const Calls& calls) {
    if (setjmp(escape_) == 0) return calls();
    if (errors_.msg_code == JWRN_HIT_MARKER) fail_short_scan();
    char message[JMSG_LENGTH_MAX];
    errors_.format_message(reinterpret_cast<j_common_ptr>(&state_), message);
    fail("the JPEG is damaged or of an unsupported kind: ", message);
  }

  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  std::optional<PiecewiseSource> source_;
  std::jmp_buf escape_;
};

}  // namespace

std::unique_ptr<Image> open_with_libjpeg(Bytes file) {
  auto image = std::make_unique<LibraryJpeg>();
  image->read_header(file);
  return image;
}

std::string libjpeg_name() {
  constexpr int kVersion = LIBJPEG_TURBO_VERSION_NUMBER;
  return "libjpeg-turbo " + std::to_string(kVersion / 1000000) + '.' + std::to_string(kVersion / 1000 % 1000) + '.' +
         std::to_string(kVersion % 1000);
}

}  // namespace dlio
