#include "engine/codecs/checksum.h"

#include <algorithm>
#include <array>

#include "engine/memory.h"

#if defined(DLIO_LIBDEFLATE)
#include <libdeflate.h>
#else
#include <zlib.h>
#endif
#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace dlio {
namespace {

using CrcTable = std::array<uint32_t, 256>;

// A step of CRC-32C's polynomial division.
constexpr uint32_t times_x(uint32_t remainder) { return remainder >> 1 ^ (remainder & 1 ? 0x82F63B78 : 0); }

uint32_t crc32c_portable(uint32_t state, Bytes bytes) {
  static const CrcTable table = [] {
    CrcTable entries;
    for (uint32_t byte = 0; byte < 256; ++byte) {
      entries[byte] = byte;
      for (int bit = 0; bit < 8; ++bit) entries[byte] = times_x(entries[byte]);
    }
    return entries;
  }();
  for (uint8_t byte : bytes) state = table[(state ^ byte) & 0xFF] ^ state >> 8;
  return state;
}

#if defined(__x86_64__)
constexpr int64_t kLaneBytes = 1024;

// The state after a lane of zeros. That is linear in the state, so four tables hold it.
uint32_t skip_lane(uint32_t state) {
  static const std::array<CrcTable, 4> tables = [] {
    const std::array<uint8_t, kLaneBytes> zeros{};
    std::array<CrcTable, 4> entries;
    for (uint32_t i = 0; i < 4 * 256; ++i) {
      entries[i / 256][i % 256] = crc32c_portable(i % 256 << 8 * (i / 256), {zeros.data(), kLaneBytes});
    }
    return entries;
  }();
  return tables[0][state & 0xFF] ^ tables[1][state >> 8 & 0xFF] ^ tables[2][state >> 16 & 0xFF] ^
         tables[3][state >> 24];
}

__attribute__((target("sse4.2"))) uint32_t crc32c_one_lane(uint32_t start, Bytes bytes) {
  uint64_t state = start;
  const uint8_t* at = bytes.data;
  for (; bytes.end() - at >= 8; at += 8) state = _mm_crc32_u64(state, load<uint64_t>(at));
  return crc32c_portable(state, {at, bytes.end() - at});
}

// x^power modulo the polynomial, with its bits reflected.
constexpr uint32_t x_to_the(int power) {
  uint32_t remainder = 1u << 31;
  while (power-- > 0) remainder = times_x(remainder);
  return remainder;
}

// The CRC instruction takes three cycles, so it works on three lanes at once. The carry-less multiplier is a unit of
// its own, and meanwhile folds a fourth lane into one line that has the same CRC.
__attribute__((target("sse4.2,pclmul"))) uint32_t crc32c_four_lanes(uint32_t state, Bytes bytes) {
  constexpr int64_t kBlockBytes = 4 * kLaneBytes, kVectors = kLineBytes / sizeof(__m128i);
  // They move the two halves of a vector on by one line.
  constexpr uint32_t kLowFactor = x_to_the(8 * kLineBytes + 31), kHighFactor = x_to_the(8 * kLineBytes - 33);
  const __m128i factors = _mm_set_epi64x(kHighFactor, kLowFactor);
  const uint8_t* at = bytes.data;
  for (; bytes.end() - at >= kBlockBytes; at += kBlockBytes) {
    __m128i folded[kVectors] = {};
    uint64_t second = 0, third = 0, fourth = 0;
    // The processor does not prefetch for such short lanes, and a transfer of megabytes has left the near caches.
    const uint8_t* next = bytes.end() - at >= 2 * kBlockBytes ? at + kBlockBytes : at;
    for (int64_t line = 0; line < kLaneBytes; line += kLineBytes) {
      for (int lane = 0; lane < 4; ++lane) __builtin_prefetch(next + 4 * line + lane * kLineBytes);
      for (int i = 0; i < kVectors; ++i) {
        folded[i] = _mm_clmulepi64_si128(folded[i], factors, 0x00) ^ _mm_clmulepi64_si128(folded[i], factors, 0x11) ^
                    _mm_loadu_si128(reinterpret_cast<const __m128i*>(at + line) + i);
      }
      for (int64_t i = line; i < line + kLineBytes; i += 8) {
        second = _mm_crc32_u64(second, load<uint64_t>(at + kLaneBytes + i));
        third = _mm_crc32_u64(third, load<uint64_t>(at + 2 * kLaneBytes + i));
        fourth = _mm_crc32_u64(fourth, load<uint64_t>(at + 3 * kLaneBytes + i));
      }
    }
    const uint64_t first = crc32c_one_lane(0, {reinterpret_cast<const uint8_t*>(folded), kLineBytes});
    for (uint32_t lane : {first, second, third, fourth}) state = skip_lane(state) ^ lane;
  }
  return crc32c_one_lane(state, {at, bytes.end() - at});
}
#endif

}  // namespace

uint32_t crc32(Bytes bytes, uint32_t so_far) {
  if (bytes.empty()) return so_far;  // both libraries take a null pointer as a request for the initial value
#if defined(DLIO_LIBDEFLATE)
  return libdeflate_crc32(so_far, bytes.data, bytes.size);
#else
  return crc32_z(so_far, bytes.data, bytes.size);
#endif
}

uint32_t adler32(Bytes bytes) {
#if defined(DLIO_LIBDEFLATE)
  return libdeflate_adler32(1, bytes.data, bytes.size);
#else
  return adler32_z(1, bytes.data, bytes.size);
#endif
}

uint32_t crc32c(Bytes bytes) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("sse4.2")) {
    return ~(__builtin_cpu_supports("pclmul") ? crc32c_four_lanes : crc32c_one_lane)(UINT32_MAX, bytes);
  }
#endif
  return ~crc32c_portable(UINT32_MAX, bytes);
}

uint32_t fletcher32(Bytes bytes) {
  // Sums are kept modulo 65535, except that a sum that was ever positive never returns to zero.
  const auto reduce = [](uint64_t sum) { return sum == 0 ? 0 : (sum - 1) % 65535 + 1; };
  uint64_t low = 0, high = 0;
  for (int64_t at = 0; at < bytes.size;) {
    for (const int64_t end = std::min(bytes.size, at + (1 << 20)); at < end; at += 2) {
      low += bytes[at] << 8 | (at + 1 < bytes.size ? bytes[at + 1] : 0);
      high += low;
    }
    low = reduce(low);
    high = reduce(high);
  }
  return high << 16 | low;
}

}  // namespace dlio
