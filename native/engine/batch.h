#pragma once

#include <exception>
#include <mutex>
#include <string>

#include "engine/array.h"
#include "engine/bytes.h"
#include "engine/memory.h"

namespace dlio {

// A finished batch. It may outlive its pipeline, and any thread may drop it.
struct Batch {
  int64_t size = 0;
  DType dtype;
  Shape sample_shape;
  Buffer data;
  Buffer tags;  // ids, then labels

  int64_t* ids() const { return reinterpret_cast<int64_t*>(tags->data()); }
  int64_t* labels() const { return ids() + round_up(size, 8); }  // 64-byte aligned, for TensorFlow
};

// A batch whose slots threads are filling. The first sample to arrive fixes its type and shape.
class FillingBatch {
 public:
  FillingBatch(int64_t start, int64_t size, Pool& tag_pool);

  // The memory of the sample at this position of the shard's epoch, and of those after it.
  uint8_t* slot(int64_t position, DType dtype, const Shape& shape, const std::string& path, Pool& pool);
  // Of several errors the earliest is kept, so that the message does not depend on timing.
  void record_error(int64_t position, std::exception_ptr error);
  // Throws the recorded error, if there is one. Call it once every slot is filled.
  void throw_error() const;

  const int64_t start;
  int64_t missing;  // the slots still to fill; the stream's mutex guards it
  Batch batch;

 private:
  std::mutex mutex_;
  std::string first_path_;
  std::exception_ptr error_;
  int64_t error_position_ = INT64_MAX;
};

}  // namespace dlio
