#include "engine/work.h"

#include <algorithm>
#include <numeric>
#include <thread>

namespace dlio {
namespace {

// Many heads of a few bytes, as a table's are, are quicker zeroed at once than with two library calls for each.
constexpr int64_t kManyRows = 32, kFewBytes = 8;

void append(Work& work, Placement placement, int64_t from, int64_t batch_size) {
  const int64_t passed = std::clamp<int64_t>(from - placement.position, 0, placement.count);
  for (int64_t done = passed; done < placement.count;) {
    const int64_t position = placement.position + done;
    const int64_t count = std::min(placement.count - done, batch_size - position % batch_size);
    work.placements.push_back({position, placement.index + done, count});
    work.undelivered += count;
    done += count;
  }
}

void emulate_preprocessing(const Options& options, const SampleKey& key) {
  const std::vector<double>& sleeps = options.preprocess_sleeps;
  const auto chosen = size_t(key.draw(kPreprocessTime, 0) * sleeps.size());
  std::this_thread::sleep_for(std::chrono::duration<double>(sleeps[chosen]));
}

// Fills one delivery's slots.
class Filler {
 public:
  Filler(Context& context, uint32_t epoch, const Delivery& delivery)
      : context_(context),
        options_(context.options),
        epoch_(epoch),
        work_(*delivery.work),
        loaded_(work_.fetch.loaded),
        batch_(*delivery.batch),
        first_id_(context.catalog.first_id(work_.span.file) + work_.span.first),
        folder_label_(context.catalog.folder_label(work_.span.file)) {}

  int64_t copy_block(const std::vector<Placement>& placements) {
    Array part = *loaded_.block;
    check_stored_dtype(options_, part.dtype);
    const Shape shape(part.shape.begin() + 1, part.shape.end()), strides = dense_strides(part.shape, part.dtype.size);
    uint8_t* slots = slot(batch_.start, part.dtype, shape);
    const bool dense = part.strides == strides;
    int64_t bytes = 0;
    for (const Placement& placement : placements) {
      uint8_t* to = slots + (placement.position - batch_.start) * strides[0];
      part.data = loaded_.block->data + placement.index * part.strides[0];
      part.shape[0] = placement.count;
      if (!loaded_.in_batch) dense ? void(std::copy_n(part.data, placement.count * strides[0], to)) : copy(part, to);
      bytes += placement.count * strides[0];
      tag(placement, std::nullopt);
    }
    return bytes;
  }

  // With decoding off. A table has millions of small samples, for which `fill_one` would cost more than the read.
  void copy_heads(const std::vector<Placement>& placements) {
    const Array& block = *loaded_.block;
    const int64_t head = options_.read.head_bytes, handed = options_.read.handed_bytes;
    const int64_t stored = block.bytes() / work_.span.count, copied = std::min(head, stored);
    uint8_t* slots = slot(batch_.start, kUint8, {handed});
    for (const Placement& placement : placements) {
      uint8_t* to = slots + (placement.position - batch_.start) * handed;
      const uint8_t* from = block.data + placement.index * stored;
      if (head == handed && copied <= kFewBytes && placement.count >= kManyRows) {
        std::fill_n(to, placement.count * handed, 0);
        copy({from, kUint8, {placement.count, copied}, {stored, 1}}, to, {handed, 1});
      } else {
        for (int64_t i = 0; i < placement.count; ++i) {
          std::fill_n(std::copy_n(from + i * stored, copied, to + i * handed), head - copied, 0);
        }
      }
      tag(placement, std::nullopt);
    }
  }

  int64_t fill_one(const Placement& placement) {
    if (work_.error) std::rethrow_exception(work_.error);
    if (loaded_.in_batch) {
      tag(placement, std::nullopt);
      return 0;
    }
    const Item item = loaded_.item(placement.index);
    if (item.error) std::rethrow_exception(item.error);
    tag(placement, item.label);
    const SampleKey key{options_.plan.seed, epoch_, uint64_t(first_id_ + placement.index)};
    if (!options_.preprocess_sleeps.empty()) emulate_preprocessing(options_, key);
    if (!options_.read.decode) {
      copy_head(item.sample.array, placement.position);
      return 0;
    }
    check_stored_dtype(options_, item.sample.array.dtype);
    return options_.renderer.render(
        item.sample, key, [&](DType dtype, const Shape& shape) { return slot(placement.position, dtype, shape); });
  }

 private:
  uint8_t* slot(int64_t position, DType dtype, const Shape& shape) {
    return batch_.slot(position, dtype, shape, work_.path, *context_.batches);
  }

  // With decoding off, a slot gets only the sample's first bytes. The rest stays zero, as the buffer began.
  void copy_head(const Array& stored, int64_t position) {
    const int64_t head = options_.read.head_bytes, copied = std::min(head, stored.bytes());
    uint8_t* to = slot(position, kUint8, {options_.read.handed_bytes});
    std::fill_n(std::copy_n(stored.data, copied, to), head - copied, 0);
  }

  void tag(const Placement& placement, std::optional<int64_t> own_label) {
    const int64_t first_slot = placement.position - batch_.start, id = first_id_ + placement.index;
    int64_t *ids = batch_.batch.ids() + first_slot, *labels = batch_.batch.labels() + first_slot;
    std::iota(ids, ids + placement.count, id);
    if (const Words& indexed = context_.catalog.sample_labels; !indexed.empty()) {
      std::copy_n(indexed.slice(id, placement.count).data, placement.count, labels);
    } else if (!loaded_.block_labels.empty()) {
      const Words stored{loaded_.block_labels.data(), int64_t(loaded_.block_labels.size())};
      std::copy_n(stored.slice(placement.index, placement.count).data, placement.count, labels);
    } else {
      std::fill_n(labels, placement.count, own_label.value_or(folder_label_));
    }
  }

  Context& context_;
  const Options& options_;
  const uint32_t epoch_;
  const Work& work_;
  const Loaded& loaded_;
  FillingBatch& batch_;
  const int64_t first_id_;
  const int64_t folder_label_;
};

}  // namespace

Works split_window(const Context& context, const Window& window, int64_t from) {
  const int64_t batch_size = context.options.batch_size();
  Works works;
  std::vector<int64_t> starts;
  int64_t start = 0;
  for (const Span& span : window.spans) {
    works.push_back(std::make_shared<Work>(context, span, window.start));
    works.back()->in_shuffled_window = !window.order.empty();
    if (window.order.empty()) {
      append(*works.back(), {window.start + start, 0, span.count}, from, batch_size);
    } else {
      starts.push_back(start);
    }
    start += span.count;
  }
  for (size_t i = 0; i < window.order.size(); ++i) {
    const size_t owner = std::upper_bound(starts.begin(), starts.end(), window.order[i]) - starts.begin() - 1;
    append(*works[owner], {int64_t(window.start + i), window.order[i] - starts[owner], 1}, from, batch_size);
  }
  works.erase(std::remove_if(works.begin(), works.end(), [](const auto& work) { return work->undelivered == 0; }),
              works.end());
  return works;
}

int64_t Delivery::sample_count() const {
  int64_t count = 0;
  for (const Placement& placement : placements) count += placement.count;
  return count;
}

std::optional<int64_t> plain_copy_bytes(const Options& options, const Work& work) {
  if (work.error || !options.preprocess_sleeps.empty()) return std::nullopt;
  const Loaded& loaded = work.fetch.loaded;
  if (loaded.in_batch) return 0;
  if (!options.read.decode) return options.read.head_bytes;
  if (!loaded.block || !options.renderer.leaves_unchanged(loaded.block->dtype, loaded.block->shape.size() - 1)) {
    return std::nullopt;
  }
  return loaded.block->bytes() / work.span.count;
}

void check_stored_dtype(const Options& options, DType dtype) {
  if (options.renderer.dtype || dtype == options.stored_dtype.value_or(dtype)) return;
  fail<Misfit>("it holds ", dtype.name(), ", but the dataset's first file holds ", options.stored_dtype->name(),
               ". Nothing is cast unless a dtype is given");
}

void fill_slots(Context& context, uint32_t epoch, const Delivery& delivery,
                const std::function<void(const Placement&)>& on_error) {
  const Work& work = *delivery.work;
  Filler filler(context, epoch, delivery);
  std::optional<Monitor::Scope> scope;
  if (context.options.read.decode) scope.emplace(context.monitor, Phase::kDecode, work.path);
  if ((scope || work.fetch.loaded.block) && plain_copy_bytes(context.options, work)) {
    try {
      if (!scope) return filler.copy_heads(delivery.placements);
      scope->bytes = filler.copy_block(delivery.placements);
    } catch (...) {
      on_error({delivery.placements[0].position, delivery.placements[0].index, 1});
    }
    return;
  }
  for (const Placement& placement : delivery.placements) {
    for (int64_t i = 0; i < placement.count; ++i) {
      const Placement one{placement.position + i, placement.index + i, 1};
      try {
        const int64_t decoded = filler.fill_one(one);
        if (scope) scope->bytes += decoded;
      } catch (...) {
        on_error(one);
      }
    }
  }
}

}  // namespace dlio
