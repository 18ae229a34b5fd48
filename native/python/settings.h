// These read the library's own dataclasses.
#pragma once

#include "engine/context.h"
#include "python/bindings.h"

namespace dlio::python {

// A catalog points into its index, which must outlive it.
Catalog catalog_of(nb::handle index);
PlanOptions plan_options_of(nb::handle job);
Options options_of(nb::handle job, int64_t steps_per_call);
DType dtype_of(nb::handle numpy_dtype);
std::vector<Transform> transforms_of(nb::handle transforms);

}  // namespace dlio::python
