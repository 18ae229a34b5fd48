#include "engine/pipeline.h"
#include "tensorflow/c_api.h"

namespace dlio::tf {
namespace {

std::shared_ptr<ShardCursor> cursor_of(const Call& call) {
  std::shared_ptr<ShardCursor> cursor = ShardCursor::find(call.scalar_input(0));
  if (!cursor) fail<std::runtime_error>("The ImagePipe behind this dataset is closed, or belongs to another process.");
  return cursor;
}

void next_epoch(const Call& call) { store(call.allocate_output(0, kInt64, {}), cursor_of(call)->next_epoch()); }

void next_batch(const Call& call) {
  const std::optional<Batch> batch = cursor_of(call)->stream_at(call.scalar_input(1), call.scalar_input(2))->take();
  if (!batch) fail<std::runtime_error>("The pipeline is closed.");
  Shape shape = batch->sample_shape;
  shape.insert(shape.begin(), batch->size);
  call.lend_output(0, batch->dtype, shape, batch->data->data(), batch->data);
  call.lend_output(1, kInt64, {batch->size}, batch->labels(), batch->tags);
  call.lend_output(2, kInt64, {batch->size}, batch->ids(), batch->tags);
}

[[maybe_unused]] const bool kRegistered =
    register_op<next_epoch>({"DlioImagepipeNextEpoch", {"cursor: int64"}, {"epoch: int64"}, {}, true}) &&
    register_op<next_batch>({"DlioImagepipeNextBatch",
                             {"cursor: int64", "epoch: int64", "step: int64"},
                             {"data: dtype", "labels: int64", "ids: int64"},
                             {"dtype: type"},
                             true});

}  // namespace
}  // namespace dlio::tf
