// A target may end in a DataError. Any other exception, a failed `expect` or a sanitizer's report is a finding.
// tests/native/seeds.py writes inputs in the forms that are described here.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "engine/array.h"
#include "engine/bytes.h"

namespace dlio::fuzz {

// One byte of switches, then a file.
void npy(Bytes input);
void npz(Bytes input);
void hdf5(Bytes input);
void tiff(Bytes input);
void tfrecord(Bytes input);
// A footer.
void parquet(Bytes input);
// A signed byte, which is how many more fields are asked for than the row has, then the row.
void csv(Bytes input);
// The first sample and the count less one (a byte each), switches, a counted list of layout words, then the file,
// which stands for any linked file too.
void chunks(Bytes input);
// Four bytes that place a crop, switches, then a file. A PNG's switches can ask for bare deflate blocks instead.
void png(Bytes input);
void jpeg(Bytes input);
// Seven bytes of settings, then counted lists: first ids, layout starts, layout words, patch starts, name offsets;
// then the patches as counted bytes, and the names.
void index(Bytes input);

// Sound input may ask for gigabytes. Past this, the work is left out, since it would only slow the search.
constexpr int64_t kLargeBytes = 1 << 18;

inline void expect(bool holds, const char* claim) {
  if (holds) return;
  std::fprintf(stderr, "Not true: %s\n", claim);
  std::abort();
}

inline Bytes take(Bytes& input, int64_t size) {
  const Bytes taken = input.slice(0, size);
  input = input.from(size);
  return taken;
}

inline int take_byte(Bytes& input) { return take(input, 1)[0]; }

// In an allocation of their own, so that the sanitizer sees a step past either end.
inline std::vector<int64_t> take_words(Bytes& input) {
  std::vector<int64_t> words(take_byte(input));
  for (int64_t& word : words) word = load<int64_t>(take(input, 8).data);
  return words;
}

template <class T>
View<T> view(const std::vector<T>& items) {
  return {items.data(), int64_t(items.size())};
}

// Reads every element, as a batch would.
inline std::vector<uint8_t> dense_copy(const Array& array) {
  std::vector<uint8_t> bytes(array.bytes());
  copy(array, bytes.data());
  return bytes;
}

}  // namespace dlio::fuzz
