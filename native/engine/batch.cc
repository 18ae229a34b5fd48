#include "engine/batch.h"

namespace dlio {

FillingBatch::FillingBatch(int64_t start, int64_t size, Pool& tag_pool) : start(start), missing(size) {
  batch.size = size;
  batch.tags = tag_pool.take(2 * round_up(size, 8) * sizeof(int64_t));
}

uint8_t* FillingBatch::slot(int64_t position, DType dtype, const Shape& shape, const std::string& path, Pool& pool) {
  const int64_t sample_bytes = byte_count(shape, dtype.size);
  std::lock_guard lock(mutex_);
  // A batch of one sample may change its shape, because a damaged sample's substitute may have another.
  if (!batch.data || (batch.size == 1 && (dtype != batch.dtype || shape != batch.sample_shape))) {
    batch.data = pool.take(byte_count({batch.size}, sample_bytes));
    batch.dtype = dtype;
    batch.sample_shape = shape;
    first_path_ = path;
  } else if (dtype != batch.dtype) {
    fail<Misfit>("it gives a sample of type ", dtype.name(), ", but ", first_path_, " gives ", batch.dtype.name(),
                 ". Nothing is cast unless a dtype is given");
  } else if (shape != batch.sample_shape) {
    fail<Misfit>("it gives a sample of shape ", describe(shape), ", but ", first_path_, " gives ",
                 describe(batch.sample_shape), ". Samples of different shapes need a crop, a resize or batch size 1");
  }
  return batch.data->data() + (position - start) * sample_bytes;
}

void FillingBatch::record_error(int64_t position, std::exception_ptr error) {
  std::lock_guard lock(mutex_);
  if (position > error_position_) return;
  error_position_ = position;
  error_ = std::move(error);
}

void FillingBatch::throw_error() const {
  if (error_) std::rethrow_exception(error_);
}

}  // namespace dlio
