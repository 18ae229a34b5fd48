// What the copy to the GPU needs below Python. None of it calls CUDA.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "engine/memory.h"
#include "python/settings.h"

namespace dlio::python {
namespace {

// DLPack's binary interface, version 1.0. Our own rather than nanobind's, whose deleter takes the GIL.
struct Tensor {
  void* data;
  int32_t device_type, device_id, rank;
  uint8_t type_code, type_bits;
  uint16_t type_lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
};
struct Legacy {
  static constexpr const char* kName = "dltensor";
  Tensor tensor;
  void* owner;
  void (*deleter)(Legacy*);
};
struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  uint32_t major = 1, minor = 0;
  void* owner;
  void (*deleter)(Versioned*);
  uint64_t flags = 0;
  Tensor tensor;
};
constexpr int32_t kCudaDevice = 2;

uint8_t type_code(DType dtype) {
  if (dtype.size > (dtype.kind == 'c' ? 16 : 8)) throw nb::buffer_error("DLPack has no type for long doubles.");
  return dtype.kind == 'i' ? 0 : dtype.kind == 'u' ? 1 : dtype.kind == 'f' ? 2 : dtype.kind == 'c' ? 5 : 6;
}

// A reference count for a device buffer. Any thread may drop a reference, and the buffer's pool polls the count.
struct Claim {
  std::shared_ptr<char> users = std::make_shared<char>();
};

template <class Managed>
nb::object capsule_of(const Claim& claim, uintptr_t address, int gpu, DType dtype, const Shape& shape) {
  struct Export {
    Claim claim;
    Shape shape, strides;
    Managed managed;
  };
  auto owner = std::make_unique<Export>(Export{claim, shape, dense_strides(shape, 1), {}});
  Managed& managed = owner->managed;
  managed.tensor = {reinterpret_cast<void*>(address),
                    kCudaDevice,
                    gpu,
                    int32_t(shape.size()),
                    type_code(dtype),
                    uint8_t(dtype.size * 8),
                    1,
                    owner->shape.data(),
                    owner->strides.data(),
                    0};
  managed.owner = owner.get();
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->owner); };
  PyObject* capsule = PyCapsule_New(&managed, Managed::kName, [](PyObject* self) {
    if (!PyCapsule_IsValid(self, Managed::kName)) return;  // a consumer renames what it takes
    auto* untaken = static_cast<Managed*>(PyCapsule_GetPointer(self, Managed::kName));
    untaken->deleter(untaken);
  });
  if (!capsule) throw nb::python_error();
  owner.release();
  return nb::steal(capsule);
}

}  // namespace

void bind_device(nb::module_& module) {
  nb::class_<Allocation>(module, "Allocation")
      .def_prop_ro("address", [](const Allocation& self) { return reinterpret_cast<uintptr_t>(self.data()); })
      .def_prop_ro("size", &Allocation::size);
  nb::class_<Pool>(module, "Pool")
      .def("keep", [](Pool& self, uintptr_t address) { return self.keep(reinterpret_cast<const uint8_t*>(address)); })
      .def("keep_new", &Pool::keep_new)
      .def("stop_keeping", &Pool::stop_keeping);
  nb::class_<Claim>(module, "Claim")
      .def(nb::init<>())
      .def("share", [](const Claim& self) { return Claim(self); })
      .def("is_shared", [](const Claim& self) { return self.users.use_count() > 1; })
      .def("capsule", [](const Claim& self, uintptr_t address, int gpu, nb::handle dtype, const Shape& shape,
                         bool versioned) {
        return (versioned ? capsule_of<Versioned> : capsule_of<Legacy>)(self, address, gpu, dtype_of(dtype), shape);
      });
}

}  // namespace dlio::python
