// What the binding files share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <string>
#include <vector>

#include "engine/storage.h"

namespace dlio::python {

namespace nb = nanobind;

template <class T>
using Vector = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// Holds an object's contiguous bytes. Made and destroyed with the GIL.
class HeldBytes {
 public:
  explicit HeldBytes(nb::handle object, bool writable = false) {
    if (PyObject_GetBuffer(object.ptr(), &view_, writable ? PyBUF_WRITABLE : PyBUF_SIMPLE)) throw nb::python_error();
  }
  ~HeldBytes() { PyBuffer_Release(&view_); }
  HeldBytes(const HeldBytes&) = delete;
  HeldBytes& operator=(const HeldBytes&) = delete;

  uint8_t* data() const { return static_cast<uint8_t*>(view_.buf); }
  Bytes bytes() const { return {data(), view_.len}; }

 private:
  Py_buffer view_;
};

template <class T>
nb::ndarray<nb::numpy, T> to_numpy(std::vector<T> values, std::initializer_list<size_t> shape) {
  values.reserve(1);  // NumPy must not be given a null pointer
  auto* owned = new std::vector<T>(std::move(values));
  nb::capsule owner(owned, [](void* vector) noexcept { delete static_cast<std::vector<T>*>(vector); });
  return {owned->data(), shape, owner};
}

inline nb::ndarray<nb::numpy, int64_t> to_numpy(const Histogram& counts) {
  return to_numpy<int64_t>({counts.begin(), counts.end()}, {counts.size()});
}

// From what `Storage.engine_settings` gives.
StorageFactory storage_factory_of(const nb::dict& settings);
// The fields of Python's `Tally` that only an object store has.
nb::dict request_fields(const Tally& tally);

// File names are bytes, which need not be UTF-8.
nb::str from_file_system(const std::string& text);
std::string to_file_system(nb::handle text);

void bind_parsers(nb::module_& module);
void bind_plan(nb::module_& module);
void bind_pipeline(nb::module_& module);
void bind_s3(nb::module_& module);
void bind_device(nb::module_& module);

}  // namespace dlio::python
