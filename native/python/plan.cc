// The plan and the geometry, for loaders that are fed from Python.
#include <nanobind/stl/array.h>
#include <nanobind/stl/vector.h>

#include <numeric>

#include "engine/codecs/linked.h"
#include "python/settings.h"

namespace dlio::python {
namespace {

class PlanBlocks {
 public:
  PlanBlocks(nb::object job, uint32_t epoch, int64_t shard, int64_t start_step)
      : job_(std::move(job)),
        catalog_(catalog_of(job_.attr("index"))),
        options_(plan_options_of(job_)),
        plan_(catalog_, options_, epoch, shard, start_step),
        first_position_(start_step * options_.batch_size) {}

  nb::object next(size_t least_samples) {
    std::vector<int64_t> ids, spans, sources, span_ids;
    for (std::optional<Window> window; ids.size() < least_samples && (window = plan_.next());) {
      const int64_t base = span_ids.size();
      for (const Span& span : window->spans) {
        spans.insert(spans.end(), {span.file, span.first, span.count});
        span_ids.resize(span_ids.size() + span.count);
        std::iota(span_ids.end() - span.count, span_ids.end(), catalog_.first_id(span.file) + span.first);
      }
      for (int64_t i = std::max<int64_t>(first_position_ - window->start, 0); i < window->size; ++i) {
        sources.push_back(base + (window->order.empty() ? i : window->order[i]));
        ids.push_back(span_ids[sources.back()]);
      }
    }
    const size_t count = ids.size(), span_count = spans.size() / 3;
    if (count == 0) return nb::none();
    return nb::make_tuple(to_numpy(std::move(ids), {count}), to_numpy(std::move(spans), {span_count, 3}),
                          to_numpy(std::move(sources), {count}));
  }

 private:
  const nb::object job_;
  const Catalog catalog_;
  const PlanOptions options_;
  Plan plan_;
  const int64_t first_position_;
};

struct StepTuple {
  nb::tuple operator()(const Crop& step) const { return nb::make_tuple("crop", step.start, step.size); }
  nb::tuple operator()(const Resize& step) const { return nb::make_tuple("resize", step.height, step.width); }
  nb::tuple operator()(const Flip&) const { return nb::make_tuple("flip"); }
  nb::tuple operator()(const Warp& step) const {
    return nb::make_tuple("warp", step.to_input, step.nearest, step.fill);
  }
  nb::tuple operator()(const Normalize& step) const { return nb::make_tuple("normalize", step.mean, step.deviation); }
};

struct Geometry {
  std::vector<Transform> transforms;
  uint64_t seed;

  nb::list steps(uint32_t epoch, uint64_t id, const Shape& shape) const {
    nb::list tuples;
    for (const Step& step : resolve(transforms, {seed, epoch, id}, shape)) tuples.append(std::visit(StepTuple{}, step));
    return tuples;
  }
};

auto draws(uint64_t seed, uint32_t epoch, Vector<int64_t> ids, uint32_t position) {
  std::vector<double> values;
  for (size_t i = 0; i < ids.size(); ++i) {
    const SampleKey key{seed, epoch, uint64_t(ids(i))};
    for (int number = 0; number < kDrawsPerTransform; ++number) values.push_back(key.draw(position, number));
  }
  return to_numpy(std::move(values), {ids.size(), kDrawsPerTransform});
}

std::vector<std::array<int64_t, 2>> pairs_of(const std::vector<ByteRange>& found) {
  std::vector<std::array<int64_t, 2>> ranges;
  for (const ByteRange& range : found) ranges.push_back({range.offset, range.size});
  return ranges;
}

// The ranges that these samples take in the listed file. Those in linked files come from `linked_ranges`.
auto byte_ranges(Vector<int64_t> words, int64_t first, int64_t count) {
  const Layout layout({words.data(), int64_t(words.size())});
  if (layout.kind == Layout::kLinked) return pairs_of({});
  if (layout.kind == Layout::kGroups) return pairs_of(layout.groups().ranges(first, count));
  return pairs_of(layout.kind == Layout::kRecords ? RecordRead(layout.records(), first, count).ranges()
                                                  : ChunkedRead(layout.array(), first, count).ranges());
}

// The path, the stamp and the ranges of each linked file that the samples lie in.
nb::list linked_ranges(Vector<int64_t> words, int64_t first, int64_t count) {
  const Layout layout({words.data(), int64_t(words.size())});
  nb::list files;
  if (layout.kind != Layout::kLinked) return files;
  const LinkedRead linked(layout.linked(), first, count);
  for (const LinkedRead::Piece& piece : linked.pieces) {
    files.append(nb::make_tuple(from_file_system(piece.part.path), piece.part.stamp, pairs_of(piece.chunks.ranges())));
  }
  return files;
}

auto patched_layout(Vector<int64_t> base, Vector<uint8_t> patch) {
  std::vector<int64_t> words = patched({base.data(), int64_t(base.size())}, {patch.data(), int64_t(patch.size())});
  const size_t count = words.size();
  return to_numpy(std::move(words), {count});
}

uint64_t order_digest(Vector<int64_t> ids, int64_t first_position) {
  uint64_t sum = 0;
  for (size_t i = 0; i < ids.size(); ++i) sum += hash_delivery(first_position + i, ids(i));
  return sum;
}

}  // namespace

void bind_plan(nb::module_& module) {
  nb::class_<PlanBlocks>(module, "Plan")
      .def(nb::init<nb::object, uint32_t, int64_t, int64_t>())
      .def("next", &PlanBlocks::next);
  nb::class_<Geometry>(module, "Geometry")
      .def("__init__", [](Geometry* self, nb::handle transforms,
                          uint64_t seed) { new (self) Geometry{transforms_of(transforms), seed}; })
      .def("steps", &Geometry::steps);
  module.def("draws", draws);
  module.def("byte_ranges", byte_ranges);
  module.def("linked_ranges", linked_ranges);
  module.def("patched_layout", patched_layout);
  module.def("order_digest", order_digest);
}

}  // namespace dlio::python
