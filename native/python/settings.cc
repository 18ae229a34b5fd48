// From the library's dataclasses to the engine's structs.
#include "python/settings.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <map>

namespace dlio::python {
namespace {

template <class T>
T field(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name));
}

// No conversion: a converted copy would not outlive this call.
template <class T>
View<T> view_of(nb::handle array) {
  if (array.is_none()) return {};
  const auto vector = nb::cast<Vector<T>>(array, false);
  return {vector.data(), int64_t(vector.size())};
}

ReadOptions read_options_of(nb::handle job) {
  const nb::object reader = job.attr("index").attr("reader"), given = reader.attr("options");
  const nb::object spec = reader.attr("spec"), axis = given.attr("sample_axis");
  static const std::map<std::string, ReadOptions::Parser> parsers{
      {"image", ReadOptions::kImage}, {"npy", ReadOptions::kNpy},   {"npz", ReadOptions::kNpz},
      {"hdf5", ReadOptions::kHdf5},   {"tiff", ReadOptions::kTiff}, {"tfrecord", ReadOptions::kTfRecord}};
  ReadOptions options;
  if (const auto parser = field<std::optional<std::string>>(reader, "engine_parser")) {
    options.parser = parsers.at(*parser);
  } else {
    options.parser = field<bool>(reader, "described_lazily") ? ReadOptions::kDescribed : ReadOptions::kLibrary;
  }
  options.key = field<std::optional<std::string>>(given, "key").value_or("");
  options.label_key = field<std::optional<std::string>>(given, "label_key");
  if (nb::isinstance<nb::int_>(axis)) options.sample_axis = nb::cast<int>(axis);
  options.encoded = !spec.is_none() && field<bool>(spec, "encoded");
  if (field<bool>(reader, "has_shape_features")) {
    options.array_dtype = dtype_of(spec.attr("dtype"));
  }
  options.sample_fills_file = field<bool>(reader, "sample_fills_file");
  options.decode = field<bool>(job, "decode");
  options.checksum = field<bool>(job, "checks_checksums");
  options.handed_bytes = field<int64_t>(job, "handed_bytes");
  options.head_bytes = field<int64_t>(job, "head_bytes");
  return options;
}

}  // namespace

nb::str from_file_system(const std::string& text) {
  return nb::steal<nb::str>(PyUnicode_DecodeFSDefaultAndSize(text.data(), text.size()));
}

std::string to_file_system(nb::handle text) {
  PyObject* encoded = PyUnicode_EncodeFSDefault(text.ptr());
  if (!encoded) throw nb::python_error();
  const auto bytes = nb::steal<nb::bytes>(encoded);
  return {bytes.c_str(), bytes.size()};
}

DType dtype_of(nb::handle dtype) {
  return numeric_dtype(field<std::string>(dtype, "kind")[0], field<int>(dtype, "itemsize"));
}

Catalog catalog_of(nb::handle index) {
  Catalog catalog;
  catalog.root = to_file_system(index.attr("root"));
  catalog.file_count = field<int64_t>(index, "file_count");
  catalog.mean_file_bytes = field<int64_t>(index, "stored_bytes") / std::max<int64_t>(catalog.file_count, 1);
  if (const nb::object names = index.attr("names"); nb::hasattr(names, "blob")) {
    catalog.name_blob = view_of<uint8_t>(names.attr("blob"));
    catalog.name_offsets = view_of<int64_t>(names.attr("offsets"));
  } else {
    catalog.prefix = to_file_system(names.attr("prefix"));
    catalog.suffix = to_file_system(names.attr("suffix"));
    catalog.folders = field<int64_t>(names, "folders");
    catalog.unused_files = field<int64_t>(names, "count") - catalog.file_count;
  }
  if (const nb::object layouts = index.attr("layouts"); !layouts.is_none()) {
    catalog.first_ids = view_of<int64_t>(layouts.attr("first_ids"));
    catalog.layout_words = view_of<int64_t>(layouts.attr("words"));
    catalog.layout_starts = view_of<int64_t>(layouts.attr("starts"));
    catalog.patches = view_of<uint8_t>(layouts.attr("patches"));
    catalog.patch_starts = view_of<uint32_t>(layouts.attr("patch_starts"));
  }
  catalog.file_stamps = view_of<uint32_t>(index.attr("file_stamps"));
  catalog.sample_labels = view_of<int64_t>(index.attr("sample_labels"));
  catalog.file_labels = view_of<int32_t>(index.attr("file_labels"));
  return catalog;
}

PlanOptions plan_options_of(nb::handle job) {
  PlanOptions options;
  options.batch_size = field<int64_t>(job, "batch_size");
  options.shards = field<int64_t>(job, "shards");
  options.steps = field<int64_t>(job, "steps");
  options.seed = field<uint64_t>(job, "seed");
  options.sequential = field<std::string>(job, "access") == "sequential";
  options.shuffle_files = field<bool>(job, "shuffle_files");
  options.shuffle_samples = field<bool>(job, "shuffle_samples");
  options.reshuffle = field<bool>(job, "reshuffle");
  options.window_samples = field<std::optional<int64_t>>(job, "shuffle_window").value_or(0);
  return options;
}

std::vector<Transform> transforms_of(nb::handle transforms) {
  std::vector<Transform> converted;
  for (nb::handle transform : transforms) {
    const nb::object packed = transform.attr("_packed")();
    converted.push_back({Transform::Kind(field<int>(packed, "kind")), field<Shape>(packed, "size"),
                         field<std::vector<double>>(packed, "numbers"), field<bool>(packed, "pad"),
                         field<bool>(packed, "nearest"), field<double>(packed, "fill")});
  }
  return converted;
}

Options options_of(nb::handle job, int64_t steps_per_call) {
  Options options;
  options.steps_per_call = steps_per_call;
  options.plan = plan_options_of(job);
  options.read = read_options_of(job);
  options.renderer.transforms = transforms_of(job.attr("transforms"));
  options.renderer.channels_first = field<std::string>(job, "layout") == "NCHW";
  if (const nb::object dtype = job.attr("dtype"); !dtype.is_none()) options.renderer.dtype = dtype_of(dtype);
  if (const nb::object spec = job.attr("index").attr("reader").attr("spec"); !spec.is_none() && options.read.decode) {
    options.stored_dtype = dtype_of(spec.attr("dtype"));
  }
  if (const nb::object kept = job.attr("index").attr("kept_image"); !kept.is_none()) {
    options.renderer.kept_image = {8 * dtype_of(kept.attr("dtype")).size, nb::len(nb::tuple(kept.attr("shape"))) == 2};
  }
  const nb::object empty = job.attr("empty_data")();
  const auto empty_shape = field<Shape>(empty, "shape");
  options.empty_dtype = dtype_of(empty.attr("dtype"));
  options.empty_shape = {empty_shape.begin() + 1, empty_shape.end()};
  options.preprocess_sleeps = field<std::vector<double>>(job, "preprocess_sleeps");
  options.skip_damaged = field<std::string>(job, "on_error") == "skip";
  options.direct = field<bool>(job, "direct");
  options.trace = field<bool>(job, "trace");
  options.transfer_bytes = field<int64_t>(job, "transfer_bytes");
  options.read_threads = field<int>(job, "read_thread_count");
  options.decode_threads = field<int>(job, "decode_thread_count");
  options.accelerators = field<int>(job, "accelerators");
  options.prefetch = field<int>(job, "queue_batches");
  return options;
}

}  // namespace dlio::python
