#include "engine/checked_images.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "engine/codecs/checksum.h"

namespace dlio {
namespace {

// The fingerprints of up to two million JPEGs that passed, in 16 MiB that take memory only once they are written.
// The table has no lock, so a forked child can use it. A JPEG whose bucket is full is simply scanned every time.
using Bucket = std::array<std::atomic<uint64_t>, 8>;
std::array<Bucket, 1 << 18> passed;

}  // namespace

std::unique_ptr<Image> open_and_check(Bytes file) {
  std::unique_ptr<Image> image = open_image(file);
  if (starts_with(file, "\x89PNG")) return image;
  const uint64_t fingerprint = uint64_t(file.size) << 32 | crc32c(file);
  Bucket& bucket = passed[fingerprint % passed.size()];
  if (std::find(bucket.begin(), bucket.end(), fingerprint) != bucket.end()) return image;
  image->check();
  if (const auto free = std::find(bucket.begin(), bucket.end(), 0u); free != bucket.end()) *free = fingerprint;
  return image;
}

}  // namespace dlio
