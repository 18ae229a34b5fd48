// The engine's parsers, for the readers. A DataError that they raise does not name the file yet.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <deque>

#include "engine/codecs/chunk_filters.h"
#include "engine/codecs/decimals.h"
#include "engine/codecs/npy.h"
#include "engine/codecs/parquet.h"
#include "engine/codecs/tfrecord.h"
#include "python/gil.h"
#include "python/settings.h"

namespace dlio::python {
namespace {

std::string type_code(DType dtype) { return dtype.kind + std::to_string(dtype.size); }

nb::bytes copied(Bytes bytes) { return nb::bytes(bytes.data, bytes.size); }

std::optional<std::vector<int64_t>> hdf5_filters(const std::vector<Hdf5Filter>& stored, int width) {
  const auto filters = engine_filters(stored, width);
  if (!filters) return std::nullopt;
  std::vector<int64_t> words;
  for (const Filter& filter : *filters) words.push_back(filter.word());
  return words;
}

// Fills `buffer` exactly.
void decode_chunk(const std::vector<int64_t>& filters, int width, int64_t skipped, nb::handle stored,
                  nb::handle buffer) {
  const HeldBytes from(stored), to(buffer, true);
  ReleasedGil released;
  thread_local const auto pool = std::make_shared<Pool>(2, 0);
  ArrayLayout layout;
  layout.dtype.size = width;
  for (int64_t word : filters) layout.filters.push_back(Filter::of_word(word));
  Buffer owner;
  const int64_t size = to.bytes().size;
  const Bytes chunk = undo_filters(layout, {0, 0, skipped}, from.bytes(), size, *pool, owner, to.data());
  if (chunk.size != size) fail("a chunk has the wrong length: it holds ", chunk.size, " bytes, not ", size);
  if (chunk.data != to.data()) std::copy_n(chunk.data, size, to.data());
}

nb::tuple npy_header(nb::handle start) {
  const HeldBytes held(start);
  const NpyHeader header = parse_npy_header(held.bytes(), INT64_MAX);
  return nb::make_tuple(header.shape, header.fortran_order, from_file_system(std::string(header.descr)));
}

uint32_t tfrecord_checksum(nb::handle data) {
  const HeldBytes held(data);
  ReleasedGil released;
  return masked_crc(held.bytes());
}

nb::list example_features(nb::handle record) {
  const HeldBytes held(record);
  nb::list features;
  for (const auto& [name, feature] : all_features(held.bytes())) {
    features.append(nb::make_tuple(from_file_system(name), type_code(feature.dtype), copied(feature.bytes())));
  }
  return features;
}

nb::list example_list_names(nb::handle record) {
  nb::list names;
  for (const std::string& name : feature_list_names(HeldBytes(record).bytes())) names.append(from_file_system(name));
  return names;
}

nb::tuple example_sample(nb::handle record, nb::handle key, nb::handle label_key, nb::handle array_dtype) {
  const HeldBytes held(record);
  ExampleKeys keys{to_file_system(key), std::nullopt, std::nullopt};
  if (!label_key.is_none()) keys.label_key = to_file_system(label_key);
  if (!array_dtype.is_none()) keys.array_dtype = dtype_of(array_dtype);
  const ExampleSample sample = parse_example(held.bytes(), keys);
  const Array& array = sample.array;
  const int64_t start = sample.owner.empty() ? array.data - held.data() : 0;
  const nb::object data = sample.owner.empty() ? nb::object(record[nb::slice(start, start + array.bytes())])
                                               : nb::object(copied({array.data, array.bytes()}));
  return nb::make_tuple(array.shape, type_code(array.dtype), data, sample.label);
}

constexpr size_t kChunkMembers = 8;
using ChunkLines = nb::ndarray<const int64_t, nb::shape<-1, kChunkMembers>, nb::c_contig>;

// The schema, the rows, and for each group its rows and a line of the members of `ColumnChunk` for each of its chunks.
nb::tuple parse_footer(nb::handle footer) {
  const HeldBytes held(footer);
  ParquetFooter parsed;
  {
    ReleasedGil released;
    parsed = parse_parquet_footer(held.bytes());
  }
  nb::list groups;
  for (const RowGroup& group : parsed.groups) {
    std::vector<int64_t> lines;
    for (const ColumnChunk& one : group.chunks) {
      lines.insert(lines.end(), {one.offset, one.stored_bytes, one.decoded_bytes, one.values, one.codec,
                                 one.in_other_file, one.encrypted, one.metadata_at});
    }
    groups.append(nb::make_tuple(group.rows, to_numpy(std::move(lines), {group.chunks.size(), kChunkMembers})));
  }
  return nb::make_tuple(nb::bytes(parsed.schema.data(), parsed.schema.size()), parsed.rows, groups);
}

nb::bytes write_footer(const nb::bytes& schema, int64_t rows, const nb::list& groups, nb::handle original) {
  ParquetFooter footer{{schema.c_str(), schema.size()}, rows, {}};
  for (nb::handle given : groups) {
    RowGroup& group = footer.groups.emplace_back();
    group.rows = nb::cast<int64_t>(given[0]);
    const auto lines = nb::cast<ChunkLines>(given[1]);
    for (const int64_t* at = lines.data(); at < lines.data() + lines.size(); at += kChunkMembers) {
      group.chunks.push_back({at[0], at[1], at[2], at[3], at[4], at[5] != 0, at[6] != 0, at[7]});
    }
  }
  const std::string written = write_parquet_footer(footer, HeldBytes(original).bytes());
  return nb::bytes(written.data(), written.size());
}

// Returns whether every row was one of short decimals. If not, `numbers` holds nothing of use.
bool short_decimals(nb::iterable rows, nb::ndarray<double, nb::ndim<2>, nb::c_contig> numbers) {
  std::deque<HeldBytes> held;
  for (nb::handle row : rows) held.emplace_back(row);
  if (held.size() != numbers.shape(0)) throw nb::value_error("each row needs a row of numbers");
  ReleasedGil released;
  const int64_t width = numbers.shape(1);
  for (size_t i = 0; i < held.size(); ++i) {
    if (!parse_short_decimals(held[i].bytes(), numbers.data() + i * width, width)) return false;
  }
  return true;
}

}  // namespace

void bind_parsers(nb::module_& module) {
  module.def("hdf5_filters", hdf5_filters);
  module.def("decode_chunk", decode_chunk);
  module.def("parse_parquet_footer", parse_footer);
  module.def("write_parquet_footer", write_footer);
  module.def("short_decimals", short_decimals, nb::arg(), nb::arg().noconvert());
  module.def("npy_header", npy_header);
  module.def("tfrecord_checksum", tfrecord_checksum);
  module.def("example_features", example_features);
  module.def("example_list_names", example_list_names);
  module.def("example_sample", example_sample, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none());
}

}  // namespace dlio::python
