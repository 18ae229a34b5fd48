#include "engine/codecs/npy.h"

#include <algorithm>
#include <charconv>

#include "engine/codecs/inflate.h"
#include "engine/codecs/zip.h"
#include "engine/limits.h"

namespace dlio {
namespace {

// NumPy's own header of a numeric array is far shorter.
constexpr int64_t kMaxHeaderBytes = 4096;

std::string_view skip(std::string_view text, const char* characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

// What follows `'key':` in the header's dictionary.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t at = header.find(key);
  if (at == header.npos) fail("its NPY header has no ", key);
  return skip(skip(header.substr(at + key.size()), "'\""), ": ");
}

int64_t take_number(std::string_view& text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || number < 0) fail("its NPY header is damaged");
  text.remove_prefix(end - text.data());
  return number;
}

void parse_descr(std::string_view text, ArrayLayout& layout) {
  text = skip(text, "'\"");
  layout.swapped = text.substr(0, 1) == ">";
  text = skip(text, "<>|=");
  const char kind = text.empty() ? '?' : text[0];
  if (kind == 'O') fail("it holds pickled objects, which are never loaded, and no numeric samples");
  if (std::string_view("buifc").find(kind) == text.npos) fail("it holds no numeric samples");
  text.remove_prefix(1);
  layout.dtype = numeric_dtype(kind, take_number(text));
  if (text.find_first_of("'\"") != 0) fail("its NPY header is damaged");
}

Shape parse_shape(std::string_view text) {
  Shape shape;
  // Python 2 wrote an L after long integers.
  for (text = skip(text, "( "); text.substr(0, 1) != ")"; text = skip(text, "L, ")) {
    if (shape.size() == kMaxAxes) fail("its array has more than the limit of ", kMaxAxes, " axes");
    shape.push_back(take_number(text));
  }
  return shape;
}

// `start` is the beginning of an NPY file of `size` bytes.
ArrayLayout parse_header(Bytes start, int64_t size) {
  ArrayLayout layout = parse_npy_header(start);
  const int64_t bytes = checked_extent(byte_count(layout.shape, layout.dtype.size));
  if (bytes > size - layout.header_bytes) {
    fail("it is truncated: the shape ", describe(layout.shape), " needs ", bytes, " bytes");
  }
  return layout;
}

ArrayLayout describe_stored(Source& file, int64_t offset, int64_t size) {
  ArrayLayout layout = parse_header(file.read(offset, std::min(size, kMaxHeaderBytes)).bytes, size);
  layout.only_chunk = {offset, size};
  return layout;
}

ArrayLayout describe_deflated(Source& file, const ZipMember& member) {
  check_inflatable(member.stored_size, member.size);
  uint8_t start[kMaxHeaderBytes];
  const Extent stored = file.read(member.offset, std::min(member.stored_size, 2 * kMaxHeaderBytes));
  const int64_t inflated = inflate_prefix(stored.bytes, Wrapper::kRaw, start, sizeof start);
  ArrayLayout layout = parse_header({start, inflated}, member.size);
  layout.only_chunk = {member.offset, member.stored_size};
  layout.filters = {Filter::kRawDeflate};
  return layout;
}

}  // namespace

ArrayLayout parse_npy_header(Bytes start) {
  if (!starts_with(start, "\x93NUMPY")) fail("it is not an NPY array");
  const int version = start.slice(6, 1)[0];
  if (version < 1 || version > 3) fail("it has NPY version ", version, ", and only versions 1 to 3 are known");
  const bool first_version = version == 1;
  const int64_t at = first_version ? 10 : 12;
  const int64_t length = first_version ? little_endian<uint16_t>(start, 8) : little_endian<uint32_t>(start, 8);
  if (at + length > kMaxHeaderBytes) fail("its NPY header is longer than the limit of ", kMaxHeaderBytes, " bytes");
  const std::string_view header = as_text(start.slice(at, length));

  ArrayLayout layout;
  layout.header_bytes = at + length;
  parse_descr(value_of(header, "descr"), layout);
  const std::string_view order = value_of(header, "fortran_order");
  layout.transposed = order.substr(0, 4) == "True";
  if (!layout.transposed && order.substr(0, 5) != "False") fail("its NPY header is damaged");
  layout.shape = parse_shape(value_of(header, "shape"));
  if (layout.transposed) std::reverse(layout.shape.begin(), layout.shape.end());
  for (int64_t side : layout.shape) layout.chunk_shape.push_back(std::max<int64_t>(side, 1));
  return layout;
}

ArrayLayout describe_npy(Source& file) { return describe_stored(file, 0, file.size()); }

ArrayLayout describe_npz(Source& file, const std::string& key, bool checksum) {
  const ZipMember member = find_zip_member(file, key + ".npy");
  ArrayLayout layout =
      member.deflated ? describe_deflated(file, member) : describe_stored(file, member.offset, member.stored_size);
  if (checksum) layout.crc32 = member.crc32;
  return layout;
}

void set_single_sample_axis(ArrayLayout& layout, int axis) {
  const int rank = layout.shape.size();
  if (rank == 0) return;
  if (axis < -rank || axis >= rank) fail<Misfit>("its array has ", rank, " axes, so no sample axis ", axis);
  if (axis < 0) axis += rank;
  layout.sample_axis = layout.transposed ? rank - 1 - axis : axis;
  if (const int64_t count = layout.shape[layout.sample_axis]; count != 1) {
    fail<Misfit>("it holds ", count, " samples on axis ", axis,
                 ", where one a file was declared. Correct num_samples_per_file or sample_axis");
  }
}

}  // namespace dlio
