#include <zlib.h>

#include <algorithm>

#include "engine/codecs/checksum.h"
#include "engine/codecs/image.h"
#include "engine/codecs/inflate.h"
#include "engine/codecs/jpeg_header.h"
#include "engine/codecs/png_inflate.h"
#include "engine/simd.h"
#include "engine/transforms/resize.h"
#include "fuzz/fuzz.h"

namespace dlio::fuzz {
namespace {

enum PngSwitch { kRepairChecksums = 1, kDeflateRows = 2, kBareStream = 4, kInstructionSetStep = 8 };

Box box_within(const Image& image, Bytes place) {
  const int64_t top = place[0] % image.height, left = place[1] % image.width;
  return {top, left, image.height - top - place[2] % (image.height - top),
          image.width - left - place[3] % (image.width - left)};
}

void choose_instruction_set(int number) {
  const std::vector<std::string> names = instruction_sets();
  use_instruction_set(names[number % names.size()]);
}

bool is_large(const Image& image) { return 3 * image.height * image.width > kLargeBytes; }

void append_number(std::vector<uint8_t>& file, uint32_t number) {
  for (int shift : {24, 16, 8, 0}) file.push_back(number >> shift);
}

std::vector<uint8_t> zlib_stream(Bytes rows) {
  uLongf size = compressBound(rows.size);
  std::vector<uint8_t> stream(size);
  compress2(stream.data(), &size, rows.data, rows.size, Z_NO_COMPRESSION);
  stream.resize(size);
  return stream;
}

// Hardly any mutation would pass the checksums of chunks and of zlib. With `deflate_rows`, IDAT holds plain rows.
std::vector<uint8_t> repaired(Bytes file, bool deflate_rows) {
  const Bytes signature = take(file, 8);
  std::vector<uint8_t> sound(signature.begin(), signature.end());
  while (!file.empty()) {
    const int64_t size = big_endian(take(file, 4), 0, 4);
    const Bytes type = take(file, 4), given = take(file, size + 4).slice(0, size);
    const std::vector<uint8_t> body =
        deflate_rows && as_text(type) == "IDAT" ? zlib_stream(given) : std::vector(given.begin(), given.end());
    append_number(sound, body.size());
    for (Bytes part : {type, view(body)}) sound.insert(sound.end(), part.begin(), part.end());
    append_number(sound, dlio::crc32(view(body), dlio::crc32(type)));
  }
  sound.shrink_to_fit();
  return sound;
}

// `blocks` have no zlib header or checksum, so that zlib can give them the right ones.
void compare_inflaters(Bytes blocks, int64_t limit) {
  std::vector<uint8_t> expected(limit + 1), stream{0x78, 0x9C};
  expected.resize(inflate_prefix(blocks, Wrapper::kRaw, expected.data(), expected.size()));
  stream.insert(stream.end(), blocks.begin(), blocks.end());
  append_number(stream, dlio::adler32(view(expected)));
  stream.shrink_to_fit();
  std::vector<uint8_t> found(expected.size() + kPhotoInflateSlack);
  if (!inflate_photo(view(stream), found.data(), expected.size())) fail("the inflater for photos declines it");
  expect(std::equal(expected.begin(), expected.end(), found.begin()), "both inflaters give the same bytes");
}

}  // namespace

void png(Bytes input) {
  const Bytes place = take(input, 4);
  const int switches = take_byte(input);
  choose_instruction_set(switches / kInstructionSetStep);
  if (switches & kBareStream) return compare_inflaters(input, big_endian(place, 0, 2));
  std::vector<uint8_t> sound;
  if (switches & kRepairChecksums) input = view(sound = repaired(input, switches & kDeflateRows));
  const auto image = open_image(input);
  if (is_large(*image)) return;
  const Box box = box_within(*image, place);
  const auto decode = place[0] & 1 ? &Image::decode_own_kind : &Image::decode;
  const std::vector<uint8_t> crop = dense_copy((*image.*decode)(box));
  if (!starts_with(input, "\x89PNG")) return;
  Array whole = (*open_image(input).*decode)({0, 0, image->height, image->width});
  whole.narrow(0, box.top, box.height);
  whole.narrow(1, box.left, box.width);
  expect(crop == dense_copy(whole), "a crop equals that part of the whole image");
}

void jpeg(Bytes input) {
  const Bytes place = take(input, 4);
  choose_instruction_set(take_byte(input));
  const auto image = open_image(input);
  if (is_large(*image)) return;
  const Box box = box_within(*image, place);
  const Array crop = image->decode(box);
  const std::vector<uint8_t> pixels = dense_copy(crop);
  const int64_t height = place[0] % 40 + 1, width = place[1] % 40 + 1;
  resize(crop, {height, 0, height}, {width, 0, width}, std::vector<uint8_t>(3 * height * width).data());
  open_image(input)->check();
  Array whole = open_image(input)->decode({0, 0, image->height, image->width});
  whole.narrow(0, box.top, box.height);
  whole.narrow(1, box.left, box.width);
  expect(!read_baseline_header(input) || pixels == dense_copy(whole), "a crop equals that part of the whole image");
}

}  // namespace dlio::fuzz
