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
constexpr const char* kDamagedHeader = "its NPY header is damaged";

std::string_view skip(std::string_view text, const char* characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

// What follows `'key':` in the header's dictionary, where `at` is the key's position.
std::string_view value_at(std::string_view dictionary, size_t at) {
  if (at == dictionary.npos) fail(kDamagedHeader);
  return skip(dictionary.substr(std::min(dictionary.find(':', at), dictionary.size())), ": ");
}

int64_t take_number(std::string_view& text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc()) fail(kDamagedHeader);
  text.remove_prefix(end - text.data());
  return number;
}

std::string_view parse_descr(std::string_view text) {
  if (text.find_first_of("[(") == 0) return "V";
  const size_t end = text.find_first_of("'\"", 1);
  if (text.find_first_of("'\"") != 0 || end == text.npos) fail(kDamagedHeader);
  return text.substr(1, end - 1);
}

Shape parse_shape(std::string_view text) {
  Shape shape;
  // Python 2 wrote an L after long integers.
  for (text = skip(text, "( "); text.substr(0, 1) != ")"; text = skip(text, "L, ")) shape.push_back(take_number(text));
  return shape;
}

DType numeric_type(std::string_view descr) {
  descr = skip(descr, "<>|=");
  const char kind = descr.empty() ? '?' : descr[0];
  if (kind == 'O') fail("it holds pickled objects, which are never loaded, and no numeric samples");
  if (std::string_view("buifc").find(kind) == descr.npos) fail("it holds no numeric samples");
  descr.remove_prefix(1);
  const int64_t size = take_number(descr);
  if (size < 0 || !descr.empty()) fail(kDamagedHeader);
  return numeric_dtype(kind, size);
}

// `start` is the beginning of an NPY file of `size` bytes. The layout has no chunk yet.
ArrayLayout array_layout(Bytes start, int64_t size) {
  NpyHeader header = parse_npy_header(start, kMaxHeaderBytes);
  ArrayLayout layout;
  layout.header_bytes = header.size;
  layout.dtype = numeric_type(header.descr);
  layout.swapped = header.descr[0] == '>';
  layout.transposed = header.fortran_order;
  layout.shape = std::move(header.shape);
  if (layout.shape.size() > kMaxAxes) fail("its array has more than the limit of ", kMaxAxes, " axes");
  if (layout.transposed) std::reverse(layout.shape.begin(), layout.shape.end());
  for (int64_t side : layout.shape) {
    if (side < 0) fail(kDamagedHeader);
    layout.chunk_shape.push_back(std::max<int64_t>(side, 1));
  }
  const int64_t bytes = checked_extent(byte_count(layout.shape, layout.dtype.size));
  if (bytes > size - layout.header_bytes) {
    fail("it is truncated: the shape ", describe(layout.shape), " needs ", bytes, " bytes");
  }
  return layout;
}

ArrayLayout describe_stored(Source& file, int64_t offset, int64_t size) {
  ArrayLayout layout = array_layout(file.read(offset, std::min(size, kMaxHeaderBytes)).bytes, size);
  layout.only_chunk = {offset, size};
  return layout;
}

ArrayLayout describe_deflated(Source& file, const ZipMember& member) {
  check_inflatable(member.stored_size, member.size);
  uint8_t start[kMaxHeaderBytes];
  const Extent stored = file.read(member.offset, std::min(member.stored_size, 2 * kMaxHeaderBytes));
  const int64_t inflated = inflate_prefix(stored.bytes, Wrapper::kRaw, start, sizeof start);
  ArrayLayout layout = array_layout({start, inflated}, member.size);
  layout.only_chunk = {member.offset, member.stored_size};
  layout.filters = {Filter::kRawDeflate};
  return layout;
}

}  // namespace

NpyHeader parse_npy_header(Bytes start, int64_t most_bytes) {
  if (!starts_with(start, "\x93NUMPY")) fail("it is not an NPY array");
  const int version = start.slice(6, 1)[0];
  if (version < 1 || version > 3) fail("it has NPY version ", version, ", and only versions 1 to 3 are known");
  const bool first_version = version == 1;
  const int64_t at = first_version ? 10 : 12;
  const int64_t length = first_version ? little_endian<uint16_t>(start, 8) : little_endian<uint32_t>(start, 8);
  if (at + length > most_bytes) fail("its NPY header is longer than the limit of ", most_bytes, " bytes");
  const std::string_view text = as_text(start.slice(at, length));
  // NumPy writes `descr` first, and a structured type's fields may be named like the other keys.
  const std::string_view order = value_at(text, text.rfind("fortran_order"));
  const bool fortran_order = order.substr(0, 4) == "True";
  if (!fortran_order && order.substr(0, 5) != "False") fail(kDamagedHeader);
  return {parse_descr(value_at(text, text.find("descr"))), fortran_order,
          parse_shape(value_at(text, text.rfind("shape"))), at + length};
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
