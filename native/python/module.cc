// dlio_imagepipe/_engine.pyi describes this module.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "engine/checked_images.h"
#include "engine/codecs/checksum.h"
#include "engine/codecs/inflate.h"
#include "engine/random.h"
#include "engine/simd.h"
#include "python/bindings.h"
#include "python/gil.h"

namespace dlio::python {
namespace {

using namespace nb::literals;

// Raises the exception of core/errors.py that has this name, for an `Error` of the engine.
template <class Error>
void translate(const std::exception_ptr& error, void* name) {
  try {
    std::rethrow_exception(error);
  } catch (const Error& cause) {
    const nb::object type = nb::module_::import_("dlio_imagepipe.core.errors").attr(static_cast<const char*>(name));
    PyErr_SetObject(type.ptr(), from_file_system(cause.what()).ptr());
  }
}

void bind_bytes(nb::module_& module) {
  module.def(
      "crc32",
      [](nb::handle data, uint32_t start) {
        const HeldBytes held(data);
        ReleasedGil released;
        return crc32(held.bytes(), start);
      },
      "data"_a, "start"_a = 0);
  module.def("crc32c", [](nb::handle data) {
    const HeldBytes held(data);
    ReleasedGil released;
    return crc32c(held.bytes());
  });
  module.def(
      "check_image",
      [](nb::handle data, bool png_rows) {
        const HeldBytes held(data);
        ReleasedGil released;
        const auto image = png_rows ? open_png(held.bytes()) : open_and_check(held.bytes());
        if (png_rows) image->check();
        return std::tuple(image->height, image->width);
      },
      "data"_a, "png_rows"_a = false);
  module.def(
      "fill_random",
      [](nb::handle buffer, uint64_t seed, uint64_t stream) {
        const HeldBytes held(buffer, true);
        ReleasedGil released;
        fill_random(held.data(), held.bytes().size, seed, stream);
      },
      "buffer"_a, "seed"_a, "stream"_a);
}

}  // namespace
}  // namespace dlio::python

NB_MODULE(_engine, module) {
  using namespace dlio;
  using namespace dlio::python;
  nb::set_leak_warnings(false);  // users may keep batches until the process ends
  nb::register_exception_translator(translate<DataError>, const_cast<char*>("DataError"));
  nb::register_exception_translator(translate<StorageError>, const_cast<char*>("StorageError"));
  bind_bytes(module);
  bind_parsers(module);
  bind_plan(module);
  bind_pipeline(module);
  bind_s3(module);
  bind_device(module);
  module.def("instruction_sets", instruction_sets);
  module.def("use_instruction_set", use_instruction_set);
  module.def("build_facts", [] {
    return std::map<std::string, std::string>{
        {"jpeg", jpeg_decoder_name()}, {"inflater", inflater_name()}, {"instructions", instruction_set_in_use()}};
  });
}
