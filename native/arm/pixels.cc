// Runs every SIMD kernel on these baseline JPEGs, and prints a hash of each result. scripts/arm_check compares what
// the builds for two processors print. It links no library, so that a cross-compiler alone can build it.
#include <cstdio>
#include <fstream>
#include <iterator>
#include <vector>

#include "engine/codecs/jpeg_scan.h"
#include "engine/codecs/png_kernels.h"
#include "engine/transforms/resize.h"

namespace dlio {
namespace {

std::vector<uint8_t> dense_copy(const Array& array) {
  std::vector<uint8_t> bytes(array.bytes());
  copy(array, bytes.data());
  return bytes;
}

void print_hash(const char* path, const char* kernel, const std::vector<uint8_t>& bytes) {
  uint64_t hash = 0xCBF29CE484222325;  // FNV-1a
  for (uint8_t byte : bytes) hash = (hash ^ byte) * 0x100000001B3;
  std::printf("%s %s %016llx\n", path, kernel, static_cast<unsigned long long>(hash));
}

void run_kernels(const char* path, const JpegHeader& header, const Box& box) {
  JpegPixels decoder(header, box);
  if (!read_scan(header, &decoder)) fail(path, " has irregular markers");
  const Array image = decoder.finish();
  print_hash(path, "decoded", dense_copy(image));

  for (int64_t side : {37, 224}) {
    std::vector<uint8_t> resized(side * side * 3);
    resize(image, {side, 0, side}, {side, 0, side, true}, resized.data());
    print_hash(path, "resized", resized);
  }

  // Any bytes are valid PNG rows, once each starts with a filter's number.
  std::vector<uint8_t> rows = dense_copy(image);
  const int64_t step = 3 * box.width;
  for (int64_t y = 0; y < box.height; ++y) rows[y * step] %= kPaethFilter + 1;
  unfilter_png_rows(rows.data(), step, box.height, step - 1, box.height % 8 + 1);
  print_hash(path, "unfiltered", rows);
}

void run_on_file(const char* path) {
  std::ifstream stream(path, std::ios::binary);
  const std::vector<uint8_t> file(std::istreambuf_iterator<char>(stream), {});
  const std::optional<JpegHeader> header = read_baseline_header({file.data(), int64_t(file.size())});
  if (!header) fail(path, " is not a baseline JPEG");
  const int64_t height = header->height, width = header->width;
  run_kernels(path, *header, {0, 0, height, width});
  run_kernels(path, *header, {height / 3, width / 3, (height + 1) / 2, (width + 1) / 2});
}

}  // namespace
}  // namespace dlio

int main(int count, char** arguments) try {
  for (int i = 1; i < count; ++i) dlio::run_on_file(arguments[i]);
} catch (const dlio::DataError& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
