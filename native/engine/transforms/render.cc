#include "engine/transforms/render.h"

#include <algorithm>

#include "engine/limits.h"
#include "engine/memory.h"
#include "engine/transforms/convert.h"
#include "engine/transforms/resize.h"
#include "engine/transforms/warp.h"

namespace dlio {
namespace {

// Applies the steps to one sample. A crop or a flip only changes the view, or is merged into the resampling before it.
class Rendering {
 public:
  Rendering(const Renderer& renderer, std::vector<Step> steps, const Slot& slot)
      : renderer_(renderer), steps_(std::move(steps)), slot_(slot) {}

  // Consumes the crops that come next, and returns the part of `shape` that they keep. Only that part is computed.
  Crop take_window(const Shape& shape) {
    Crop window{{0, 0}, {shape[0], shape[1]}};
    for (const Crop* crop; (crop = peek<Crop>()) && crop->size.size() == 2 && crop->lies_within(window.size); ++next_) {
      window = {{window.start[0] + crop->start[0], window.start[1] + crop->start[1]}, crop->size};
    }
    return window;
  }

  void run(Array input) {
    view_ = std::move(input);
    result_dtype_ = renderer_.dtype.value_or(view_.dtype);
    const auto normalizes = [](const Step& step) { return std::holds_alternative<Normalize>(step); };
    if (!renderer_.dtype && std::any_of(steps_.begin(), steps_.end(), normalizes) && view_.dtype != kFloat64) {
      result_dtype_ = kFloat32;
    }
    while (next_ < steps_.size()) std::visit([this](const auto& step) { apply(step); }, steps_[next_++]);
    if (!in_slot_) deliver(nullptr);
  }

 private:
  template <class Kind>
  const Kind* peek() const {
    return next_ < steps_.size() ? std::get_if<Kind>(&steps_[next_]) : nullptr;
  }

  bool transposes() const { return renderer_.channels_first && view_.shape.size() == 3; }

  // Two scratch buffers alternate, because each step reads the one that the previous step wrote.
  uint8_t* take_scratch(DType dtype, const Shape& shape) {
    thread_local Scratch scratches[2];
    return scratches[turn_ ^= 1].reserve(checked_extent(byte_count(shape, dtype.size)));
  }

  // Returns the memory for a step's result. The last step writes straight into the batch's slot.
  Array output(const Shape& leading_sides, uint8_t*& to) {
    Shape shape = view_.shape;
    std::copy(leading_sides.begin(), leading_sides.end(), shape.begin());
    checked_extent(byte_count(shape, view_.dtype.size));  // resizing the shorter side of a thin image can be vast
    in_slot_ = next_ == steps_.size() && view_.dtype == result_dtype_ && !transposes();
    to = in_slot_ ? slot_(view_.dtype, shape) : take_scratch(view_.dtype, shape);
    return Array::dense(to, view_.dtype, shape);
  }

  void apply(const Flip&) { view_.reverse(1); }

  void apply(const Crop& crop) {
    const bool pads = !crop.lies_within(view_.shape);
    for (size_t axis = 0; axis < crop.size.size(); ++axis) {
      const int64_t from = std::max<int64_t>(crop.start[axis], 0);
      view_.narrow(axis, from, std::min(crop.start[axis] + crop.size[axis], view_.shape[axis]) - from);
    }
    if (!pads) return;
    uint8_t* to;
    const Array padded = output(crop.size, to);
    std::fill_n(to, padded.bytes(), 0);
    for (size_t axis = 0; axis < crop.size.size(); ++axis) {
      to += std::max<int64_t>(-crop.start[axis], 0) * padded.strides[axis];
    }
    copy(view_, to, padded.strides);
    view_ = padded;
  }

  void apply(const Resize& step) {
    const Shape dense = dense_strides(view_.shape, view_.dtype.size);
    if (!std::equal(dense.begin() + 1, dense.end(), view_.strides.begin() + 1)) {
      uint8_t* to = take_scratch(view_.dtype, view_.shape);
      copy(view_, to);
      view_ = Array::dense(to, view_.dtype, view_.shape);
    }
    const Crop window = take_window({step.height, step.width});
    const bool flips = peek<Flip>();
    next_ += flips;
    uint8_t* to;
    const Array resized = output(window.size, to);
    resize(view_, {step.height, window.start[0], window.size[0]}, {step.width, window.start[1], window.size[1], flips},
           to);
    view_ = resized;
  }

  void apply(const Warp& step) {
    const Crop window = take_window(view_.shape);
    uint8_t* to;
    const Array warped = output(window.size, to);
    warp(view_, step, window, to);
    view_ = warped;
  }

  void apply(const Normalize& step) {
    if (next_ == steps_.size()) return deliver(&step);
    uint8_t* to = take_scratch(kFloat64, view_.shape);
    const Array normalized = Array::dense(to, kFloat64, view_.shape);
    convert(view_, &step, kFloat64, to, normalized.strides);
    view_ = normalized;
  }

  void deliver(const Normalize* normalize) {
    Shape shape = view_.shape;
    if (transposes()) std::rotate(shape.begin(), shape.begin() + 2, shape.end());
    Shape strides = dense_strides(shape, result_dtype_.size);
    if (transposes()) std::rotate(strides.begin(), strides.begin() + 1, strides.end());
    uint8_t* to = slot_(result_dtype_, shape);
    if (transposes() && !normalize && view_.dtype == result_dtype_) {
      view_.move_to_front(2);
      copy(view_, to);
    } else {
      convert(view_, normalize, result_dtype_, to, strides);
    }
    in_slot_ = true;
  }

  const Renderer& renderer_;
  const std::vector<Step> steps_;
  const Slot& slot_;
  size_t next_ = 0;
  Array view_;
  DType result_dtype_;
  bool in_slot_ = false;
  int turn_ = 0;
};

}  // namespace

bool Renderer::leaves_unchanged(DType stored, size_t rank) const {
  return transforms.empty() && dtype.value_or(stored) == stored && !(channels_first && rank == 3);
}

int64_t Renderer::render(const Sample& sample, const SampleKey& key, const Slot& slot) const {
  if (!sample.encoded) {
    Rendering(*this, resolve(transforms, key, sample.array.shape), slot).run(sample.array);
    return sample.array.bytes();
  }
  const auto image = open_image({sample.array.data, sample.array.bytes()});
  const auto normalizes = [](const Transform& transform) { return transform.kind == Transform::kNormalize; };
  if (kept_image && (image->kind.bits != kept_image->bits || image->kind.grey != kept_image->grey)) {
    fail<Misfit>("it is ", image->kind.name(), ", but the dataset's first image is ", kept_image->name(),
                 ". With keep_depth all must be alike");
  }
  if (!kept_image && dtype && dtype->size > 1 && std::none_of(transforms.begin(), transforms.end(), normalizes))
    image->refuse_wide_values();
  Shape shape{image->height, image->width, 3};
  if (kept_image && kept_image->grey) shape.pop_back();
  Rendering rendering(*this, resolve(transforms, key, shape), slot);
  const Crop window = rendering.take_window(shape);
  const Box box{window.start[0], window.start[1], window.size[0], window.size[1]};
  const Array pixels = kept_image ? image->decode_own_kind(box) : image->decode(box);
  rendering.run(pixels);
  return pixels.bytes();
}

}  // namespace dlio
