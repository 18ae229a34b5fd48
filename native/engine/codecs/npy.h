// NPY files and NPZ members. Python's readers parse headers with `parse_npy_header` too.
#pragma once

#include <string>

#include "engine/layout.h"
#include "engine/storage.h"

namespace dlio {

struct NpyHeader {
  std::string_view descr;  // NumPy's code of the type, such as "<f4"; "V" for a structured one
  bool fortran_order;
  Shape shape;
  int64_t size;  // of the header itself
};

// `start` is the beginning of an NPY file. The type and the shape are not yet checked.
NpyHeader parse_npy_header(Bytes start, int64_t most_bytes);

// For files that were not opened for the index. Both describe the whole array as one sample.
ArrayLayout describe_npy(Source& file);
ArrayLayout describe_npz(Source& file, const std::string& key, bool checksum);

// Makes `axis`, counted in the array as NumPy shows it, the sample axis, and checks that it holds one sample.
void set_single_sample_axis(ArrayLayout& layout, int axis);

}  // namespace dlio
