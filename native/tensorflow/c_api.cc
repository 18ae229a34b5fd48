#include "tensorflow/c_api.h"

#include <dlfcn.h>

#include <cstdio>

#include "engine/bytes.h"

namespace dlio::tf {
namespace {

struct Status;
struct OpBuilder;
struct KernelBuilder;
struct ShapeContext;

enum Code { kOk = 0, kInvalidArgument = 3, kFailedPrecondition = 9, kDataLoss = 15 };

constexpr std::pair<int, DType> kTypes[] = {
    {1, {'f', 4}}, {2, {'f', 8}},  {3, {'i', 4}},  {4, {'u', 1}},   {5, {'i', 2}},  {6, {'i', 1}},  {8, {'c', 8}},
    {9, {'i', 8}}, {10, {'b', 1}}, {17, {'u', 2}}, {18, {'c', 16}}, {19, {'f', 2}}, {22, {'u', 4}}, {23, {'u', 8}}};

void* find_symbol(const char* name) {
  static void* const library = dlopen("libtensorflow_framework.so.2", RTLD_NOW | RTLD_NOLOAD);
  void* symbol = library ? dlsym(library, name) : nullptr;
  if (!symbol) fail<std::runtime_error>("The loaded TensorFlow has no function ", name);
  return symbol;
}

#define DLIO_TF_FUNCTION(name, ...) \
  std::add_pointer_t<__VA_ARGS__> name = reinterpret_cast<std::add_pointer_t<__VA_ARGS__>>(find_symbol("TF_" #name))

struct Api {
  DLIO_TF_FUNCTION(NewStatus, Status*());
  DLIO_TF_FUNCTION(DeleteStatus, void(Status*));
  DLIO_TF_FUNCTION(SetStatus, void(Status*, int, const char*));
  DLIO_TF_FUNCTION(GetCode, int(const Status*));
  DLIO_TF_FUNCTION(Message, const char*(const Status*));
  DLIO_TF_FUNCTION(NewTensor,
                   RawTensor*(int, const int64_t*, int, void*, size_t, void (*)(void*, size_t, void*), void*));
  DLIO_TF_FUNCTION(DeleteTensor, void(RawTensor*));
  DLIO_TF_FUNCTION(TensorType, int(const RawTensor*));
  DLIO_TF_FUNCTION(NumDims, int(const RawTensor*));
  DLIO_TF_FUNCTION(Dim, int64_t(const RawTensor*, int));
  DLIO_TF_FUNCTION(TensorData, void*(const RawTensor*));
  DLIO_TF_FUNCTION(NewOpDefinitionBuilder, OpBuilder*(const char*));
  DLIO_TF_FUNCTION(OpDefinitionBuilderAddInput, void(OpBuilder*, const char*));
  DLIO_TF_FUNCTION(OpDefinitionBuilderAddOutput, void(OpBuilder*, const char*));
  DLIO_TF_FUNCTION(OpDefinitionBuilderAddAttr, void(OpBuilder*, const char*));
  DLIO_TF_FUNCTION(OpDefinitionBuilderSetIsStateful, void(OpBuilder*, bool));
  DLIO_TF_FUNCTION(OpDefinitionBuilderSetShapeInferenceFunction, void(OpBuilder*, void (*)(ShapeContext*, Status*)));
  DLIO_TF_FUNCTION(ShapeInferenceContextSetUnknownShape, void(ShapeContext*, Status*));
  DLIO_TF_FUNCTION(RegisterOpDefinition, void(OpBuilder*, Status*));
  DLIO_TF_FUNCTION(NewKernelBuilder, KernelBuilder*(const char*, const char*, void* (*)(void*),
                                                    void (*)(void*, KernelContext*), void (*)(void*)));
  DLIO_TF_FUNCTION(RegisterKernelBuilder, void(const char*, KernelBuilder*, Status*));
  DLIO_TF_FUNCTION(GetInput, void(KernelContext*, int, RawTensor**, Status*));
  DLIO_TF_FUNCTION(SetOutput, void(KernelContext*, int, const RawTensor*, Status*));
  DLIO_TF_FUNCTION(AllocateOutput, RawTensor*(KernelContext*, int, int, const int64_t*, int, size_t, Status*));
  DLIO_TF_FUNCTION(ExpectedOutputDataType, int(KernelContext*, int));
  DLIO_TF_FUNCTION(OpKernelContext_Failure, void(KernelContext*, Status*));
};

const Api& api() {
  static const Api instance;
  return instance;
}

using OwnedStatus = std::unique_ptr<Status, void (*)(Status*)>;
using OwnedTensor = std::unique_ptr<RawTensor, void (*)(RawTensor*)>;

OwnedStatus new_status() { return {api().NewStatus(), api().DeleteStatus}; }

void check(const OwnedStatus& status) {
  if (api().GetCode(status.get()) != kOk) throw std::runtime_error(api().Message(status.get()));
}

DType dtype_of(int code) {
  for (const auto& [known, dtype] : kTypes) {
    if (known == code) return dtype;
  }
  fail<std::invalid_argument>("TensorFlow's type number ", code, " is not supported");
}

int output_type(KernelContext* context, int index, DType dtype) {
  const int code = api().ExpectedOutputDataType(context, index);
  if (dtype_of(code) != dtype) fail("A batch holds ", dtype.name(), ", but the graph expects ", dtype_of(code).name());
  return code;
}

}  // namespace

// The tensor is only a handle on memory that the context holds.
Array Call::input(int index) const {
  RawTensor* raw = nullptr;
  const OwnedStatus status = new_status();
  api().GetInput(context_, index, &raw, status.get());
  check(status);
  const OwnedTensor tensor(raw, api().DeleteTensor);
  Shape shape(api().NumDims(raw));
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = api().Dim(raw, axis);
  return Array::dense(static_cast<const uint8_t*>(api().TensorData(raw)), dtype_of(api().TensorType(raw)), shape);
}

int64_t Call::scalar_input(int index) const {
  const Array value = input(index);
  if (value.dtype != kInt64 || !value.shape.empty()) fail<std::invalid_argument>("Input ", index, " must be one int64");
  return load<int64_t>(value.data);
}

uint8_t* Call::allocate_output(int index, DType dtype, const Shape& shape) const {
  const OwnedStatus status = new_status();
  const OwnedTensor tensor(api().AllocateOutput(context_, index, output_type(context_, index, dtype), shape.data(),
                                                shape.size(), byte_count(shape, dtype.size), status.get()),
                           api().DeleteTensor);
  check(status);
  return static_cast<uint8_t*>(api().TensorData(tensor.get()));
}

void Call::lend_output(int index, DType dtype, const Shape& shape, void* data, Buffer owner) const {
  const int type = output_type(context_, index, dtype);
  const auto give_back = [](void*, size_t, void* loan) { delete static_cast<Buffer*>(loan); };
  const OwnedTensor tensor(api().NewTensor(type, shape.data(), shape.size(), data, byte_count(shape, dtype.size),
                                           give_back, new Buffer(std::move(owner))),
                           api().DeleteTensor);
  const OwnedStatus status = new_status();
  api().SetOutput(context_, index, tensor.get(), status.get());
  check(status);
}

void run_kernel(void (*compute)(const Call&), KernelContext* context) noexcept {
  const auto report = [&](Code code, const char* message) {
    const OwnedStatus status = new_status();
    api().SetStatus(status.get(), code, message);
    api().OpKernelContext_Failure(context, status.get());
  };
  try {
    compute(Call(context));
  } catch (const Misfit& error) {
    report(kInvalidArgument, error.what());
  } catch (const DataError& error) {
    report(kDataLoss, error.what());
  } catch (const std::invalid_argument& error) {
    report(kInvalidArgument, error.what());
  } catch (const std::exception& error) {
    report(kFailedPrecondition, error.what());
  }
}

bool register_op(const OpDefinition& op, void (*kernel)(void*, KernelContext*)) noexcept try {
  OpBuilder* builder = api().NewOpDefinitionBuilder(op.name);
  for (const char* input : op.inputs) api().OpDefinitionBuilderAddInput(builder, input);
  for (const char* output : op.outputs) api().OpDefinitionBuilderAddOutput(builder, output);
  for (const char* attribute : op.attributes) api().OpDefinitionBuilderAddAttr(builder, attribute);
  api().OpDefinitionBuilderSetIsStateful(builder, op.stateful);
  // The Python wrappers set the static shapes.
  api().OpDefinitionBuilderSetShapeInferenceFunction(builder, api().ShapeInferenceContextSetUnknownShape);
  const OwnedStatus status = new_status();
  api().RegisterOpDefinition(builder, status.get());
  check(status);
  api().RegisterKernelBuilder(op.name, api().NewKernelBuilder(op.name, "CPU", nullptr, kernel, nullptr), status.get());
  check(status);
  return true;
} catch (const std::exception& error) {
  std::fprintf(stderr, "dlio_imagepipe cannot register the op %s: %s\n", op.name, error.what());
  return false;
}

}  // namespace dlio::tf
