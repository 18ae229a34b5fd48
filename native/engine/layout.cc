#include "engine/layout.h"

#include <algorithm>

#include "engine/limits.h"

namespace dlio {
namespace {

constexpr int64_t kHuge = int64_t{1} << 60;
// A unit is megabytes or 65,536 samples, so no real file comes near. The plan's memory grows with the units.
constexpr int64_t kMaxUnits = 1 << 26;

// The columns of a linked layout's table. `kReach` is the furthest end of this part and those before it.
enum Column { kFirst, kStep, kCount, kReach, kOrder, kSource, kSourceFirst, kCorner };

int64_t within(int64_t word, int64_t least, int64_t most) {
  if (word < least || word > most) fail("its index entry holds ", word, ", outside the limits ", least, " to ", most);
  return word;
}

class WordReader {
 public:
  explicit WordReader(Words words) : rest_(words) {}

  int64_t next(int64_t least = INT64_MIN, int64_t most = INT64_MAX) { return within(take(1)[0], least, most); }
  Words take(int64_t count) {
    const Words taken = rest_.slice(0, count);
    rest_ = rest_.from(count);
    return taken;
  }
  Words rest() const { return rest_; }

 private:
  Words rest_;
};

// The place of the last of the sorted `starts` that is not past `sample`.
int64_t holder_of(Words starts, int64_t sample) {
  return within(std::upper_bound(starts.begin(), starts.end(), sample) - starts.begin() - 1, 0, starts.size - 2);
}

}  // namespace

std::vector<int64_t> patched(Words base, Bytes patch) {
  WordReader reader(base);
  const Words shared = reader.take(patch.slice(0, 1)[0]);
  const Words columns = reader.take(reader.next());
  const Bytes row = patch.slice(1, columns.size);
  std::vector<int64_t> words(shared.begin(), shared.end());
  auto* const bytes = reinterpret_cast<uint8_t*>(words.data());
  for (int64_t i = 0; i < row.size; ++i) bytes[within(columns[i], 0, 8 * shared.size - 1)] = row[i];
  return words;
}

Filter Filter::of_word(int64_t word) {
  return {Kind(within(word & 0xFF, kZlib, kForeign - 1)), uint32_t(within(word >> 8, 0, UINT32_MAX))};
}

Layout::Layout(Words words, Bytes patch) {
  if (!patch.empty() && patch[0] != 0) {
    owner = std::make_shared<const std::vector<int64_t>>(patched(words, patch));
    words = {owner->data(), int64_t(owner->size())};
  }
  WordReader reader(words);
  kind = static_cast<Kind>(reader.next(kArray, kGroups));
  count = reader.next(0, kHuge);
  unit_samples = reader.next(1, kHuge >> 8);
  if (count / unit_samples > kMaxUnits) {
    fail("it declares ", count, " samples; the limit for one such file is ", kMaxUnits * unit_samples);
  }
  sample_bytes = reader.next(0, kHuge);
  by_library = reader.next();
  body = reader.rest();
}

ArrayLayout Layout::array() const {
  WordReader reader(body);
  ArrayLayout array;
  array.owner = owner;
  const int64_t dtype_kind = reader.next();
  array.dtype = numeric_dtype(dtype_kind, reader.next());
  array.swapped = reader.next();
  array.sample_axis = reader.next(-1, kMaxAxes);
  array.transposed = reader.next();
  array.header_bytes = reader.next(0, kMaxExtentBytes);
  if (const int64_t crc = reader.next(-1, UINT32_MAX); crc >= 0) array.crc32 = crc;
  array.fill = reader.next();
  for (int64_t word : reader.take(reader.next(0, kMostFilters))) array.filters.push_back(Filter::of_word(word));
  if (by_library) array.filters.push_back(Filter::kForeign);
  array.shape.resize(reader.next(array.sample_axis + 1, kMaxAxes));
  for (int64_t& side : array.shape) side = reader.next(0, kHuge);
  for (int64_t side : array.shape) array.chunk_shape.push_back(std::max<int64_t>(reader.next(side > 0, kHuge), 1));
  byte_count(array.shape, array.dtype.size);
  byte_count(array.chunk_shape, array.dtype.size);
  array.chunk_table = reader.take(byte_count(array.grid(), 3));
  const int64_t samples = array.sample_axis < 0 ? 1 : array.shape[array.sample_axis];
  within(count, samples, samples);
  return array;
}

RecordLayout Layout::records() const {
  WordReader reader(body);
  RecordLayout records;
  records.framing = RecordLayout::Framing(reader.next(RecordLayout::kBare, RecordLayout::kTfRecord));
  const bool has_sizes = reader.next();
  records.offsets = reader.take(count + !has_sizes);
  if (has_sizes) records.sizes = reader.take(count);
  if (const int64_t dtype_kind = records.framing == RecordLayout::kBare ? reader.next() : 0) {
    records.dtype = numeric_dtype(dtype_kind, reader.next());
    records.swapped = reader.next();
    records.shape.resize(reader.next(0, kMaxAxes));
    for (int64_t& side : records.shape) side = reader.next(-1, kHuge);
  }
  return records;
}

LinkedLayout Layout::linked() const {
  WordReader reader(body);
  LinkedLayout linked;
  linked.owner = owner;
  reader.next();  // the checksum of the labels
  const int64_t dtype_kind = reader.next();
  linked.dtype = numeric_dtype(dtype_kind, reader.next());
  linked.fill = reader.next();
  linked.sample_shape.resize(reader.next(0, kMaxAxes));
  for (int64_t& side : linked.sample_shape) side = reader.next(1, kHuge);
  linked.table = reader.take(reader.next(0, kHuge >> 8) * (kCorner + linked.sample_shape.size()));
  linked.sources = reader.rest();
  return linked;
}

GroupLayout Layout::groups() const {
  WordReader reader(body);
  GroupLayout groups;
  groups.unit_starts = reader.take(reader.next(1, kHuge));
  groups.group_starts = reader.take(reader.next(1, kHuge));
  groups.range_starts = reader.take(groups.group_starts.size);
  groups.range_table = reader.take(2 * within(groups.range_starts[groups.range_starts.size - 1], 0, kHuge));
  return groups;
}

int64_t Layout::end_of_units(int64_t sample, int64_t units) const {
  if (kind != kGroups) return std::min((sample / unit_samples + units) * unit_samples, count);
  const Words starts = groups().unit_starts;
  const int64_t end = starts[std::min(holder_of(starts, sample) + units, starts.size - 1)];
  return within(end, sample + 1, std::min(sample + units * unit_samples, count));
}

std::vector<ByteRange> GroupLayout::ranges(int64_t first, int64_t count) const {
  const int64_t from = within(range_starts[holder_of(group_starts, first)], 0, kHuge);
  const int64_t until = within(range_starts[holder_of(group_starts, first + count - 1) + 1], 0, range_table.size / 2);
  std::vector<ByteRange> ranges;
  for (int64_t i = from; i < until; ++i) {
    const int64_t offset = within(range_table[2 * i], 0, kHuge), size = within(range_table[2 * i + 1], 0, kHuge);
    if (!ranges.empty() && ranges.back().offset + ranges.back().size == offset) {
      ranges.back().size += size;
    } else {
      ranges.push_back({offset, size});
    }
  }
  return ranges;
}

std::vector<LinkedPart> LinkedLayout::parts(int64_t first, int64_t count) const {
  const int64_t width = kCorner + sample_shape.size(), end = first + count;
  int64_t low = 0;
  for (int64_t high = table.size / width; low < high;) {
    const int64_t middle = (low + high) / 2;
    table[middle * width + kReach] > first ? high = middle : low = middle + 1;
  }
  std::vector<Words> rows;
  for (int64_t at = low * width; at < table.size && table[at + kFirst] < end; at += width) {
    rows.push_back(table.slice(at, width));
  }
  std::sort(rows.begin(), rows.end(), [](Words a, Words b) { return a[kOrder] < b[kOrder]; });

  std::vector<LinkedPart> parts;
  for (const Words row : rows) {
    const int64_t start = within(row[kFirst], 0, kHuge), step = within(row[kStep], 1, kHuge);
    const int64_t from = ceil_div(std::max<int64_t>(first - start, 0), step);
    const int64_t until = std::min(row[kCount], ceil_div(end - start, step));
    if (from >= until) continue;
    WordReader source(sources.from(row[kSource]));
    LinkedPart& part = parts.emplace_back();
    part.stamp = source.next(0, UINT32_MAX);
    const int64_t path_bytes = source.next(0, kHuge);
    part.path.assign(reinterpret_cast<const char*>(source.take(ceil_div(path_bytes, 8)).data), path_bytes);
    part.array = Layout(source.rest()).array();
    part.array.owner = owner;
    part.array_first = within(row[kSourceFirst], 0, kHuge) + from;
    part.first = start + from * step - first;
    part.count = until - from;
    part.step = part.count > 1 ? step : 1;
    for (int64_t place : row.from(kCorner)) part.corner.push_back(within(place, 0, kHuge));
  }
  return parts;
}

Chunk RecordLayout::record(int64_t index) const {
  const int64_t offset = within(offsets.slice(index, 1)[0], 0, kHuge);
  if (!sizes.empty()) return {offset, within(sizes.slice(index, 1)[0], 0, kHuge)};
  return {offset, within(offsets.slice(index + 1, 1)[0], offset, kHuge) - offset};
}

Shape ArrayLayout::grid() const {
  Shape chunks(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) chunks[axis] = ceil_div(shape[axis], chunk_shape[axis]);
  return chunks;
}

Chunk ArrayLayout::chunk(int64_t index) const {
  if (chunk_table.empty()) return only_chunk;
  const Words entry = chunk_table.slice(3 * index, 3);
  if (entry[1] == 0) return {};
  return {within(entry[0], 0, kHuge), within(entry[1], 0, kHuge), entry[2]};
}

}  // namespace dlio
