// NPY files and NPZ members that were not opened for the index.
#pragma once

#include <string>

#include "engine/layout.h"
#include "engine/storage.h"

namespace dlio {

// `start` is the beginning of an NPY file. The layout has no chunk yet.
ArrayLayout parse_npy_header(Bytes start);

// Both describe the whole array as one sample.
ArrayLayout describe_npy(Source& file);
ArrayLayout describe_npz(Source& file, const std::string& key, bool checksum);

// Makes `axis`, counted in the array as NumPy shows it, the sample axis, and checks that it holds one sample.
void set_single_sample_axis(ArrayLayout& layout, int axis);

}  // namespace dlio
