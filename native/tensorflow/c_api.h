// The part of TensorFlow's stable C API that our ops use. It is looked up in the library that Python has loaded,
// so the build needs no TensorFlow, one binary serves every version, and no symbol has to be made global.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>

#include "engine/array.h"
#include "engine/memory.h"

namespace dlio::tf {

struct KernelContext;
struct RawTensor;

// A kernel's view of one call. Exceptions become the op's status: bad input is std::invalid_argument.
class Call {
 public:
  explicit Call(KernelContext* context) : context_(context) {}

  // Valid while the call lasts.
  Array input(int index) const;
  int64_t scalar_input(int index) const;
  uint8_t* allocate_output(int index, DType dtype, const Shape& shape) const;
  // Outputs memory without copying it. It must be 64-byte aligned.
  void lend_output(int index, DType dtype, const Shape& shape, void* data, Buffer owner) const;

 private:
  KernelContext* const context_;
};

struct OpDefinition {
  const char* name;
  std::initializer_list<const char*> inputs, outputs, attributes;
  bool stateful;
};

void run_kernel(void (*compute)(const Call&), KernelContext* context) noexcept;
bool register_op(const OpDefinition& op, void (*kernel)(void*, KernelContext*)) noexcept;

// Registers an op with a CPU kernel. Call it from a static initialiser: TensorFlow makes Python wrappers for the
// ops that appear while it loads a library.
template <void (*kCompute)(const Call&)>
bool register_op(const OpDefinition& op) noexcept {
  return register_op(op, [](void*, KernelContext* context) { run_kernel(kCompute, context); });
}

}  // namespace dlio::tf
