#include "engine/codecs/zip.h"

#include <algorithm>

namespace dlio {
namespace {

constexpr int64_t kEndRecordBytes = 22, kLocatorBytes = 20, kEntryBytes = 46, kLocalHeaderBytes = 30;
constexpr int64_t kMaxDirectoryBytes = 64 << 20;

int64_t field16(Bytes bytes, int64_t offset) { return little_endian<uint16_t>(bytes, offset); }
int64_t field32(Bytes bytes, int64_t offset) { return little_endian<uint32_t>(bytes, offset); }
int64_t field64(Bytes bytes, int64_t offset) {
  const int64_t value = little_endian<int64_t>(bytes, offset);
  if (value < 0) fail("its ZIP directory is damaged");
  return value;
}

Extent read_directory(Source& file, int64_t offset, int64_t size) {
  if (size > kMaxDirectoryBytes) fail("its ZIP directory is larger than the limit of ", kMaxDirectoryBytes, " bytes");
  return file.read(offset, size);
}

Extent find_directory(Source& file) {
  // A comment may follow the end record, but seldom does.
  for (int64_t reach : {int64_t{256}, kLocatorBytes + kEndRecordBytes + UINT16_MAX}) {
    const int64_t start = std::max<int64_t>(file.size() - reach, 0);
    const Extent tail = file.read(start, file.size() - start);
    const size_t found = as_text(tail.bytes).rfind("PK\5\6", std::max<int64_t>(tail.bytes.size - kEndRecordBytes, 0));
    const int64_t at = found;
    if (found == std::string_view::npos || (at < kLocatorBytes && start > 0)) continue;
    if (at >= kLocatorBytes && starts_with(tail.bytes.from(at - kLocatorBytes), "PK\6\7")) {
      const Extent zip64_end = file.read(field64(tail.bytes, at - kLocatorBytes + 8), 56);
      return read_directory(file, field64(zip64_end.bytes, 48), field64(zip64_end.bytes, 40));
    }
    return read_directory(file, field32(tail.bytes, at + 16), field32(tail.bytes, at + 12));
  }
  fail("it is truncated, or not an NPZ archive");
}

Bytes zip64_fields(Bytes extra) {
  while (field16(extra, 0) != 1) extra = extra.from(4 + field16(extra, 2));
  return extra.slice(4, field16(extra, 2));
}

ZipMember read_member(Source& file, Bytes entry, Bytes extra) {
  const int64_t method = field16(entry, 10);
  if (field16(entry, 8) & 1) fail("it is encrypted");
  if (method != 0 && method != 8) fail("it uses ZIP method ", method, "; only stored and deflated members are read");
  ZipMember member{field32(entry, 42), field32(entry, 20), field32(entry, 24), uint32_t(field32(entry, 16)),
                   method == 8};
  int64_t wide_fields = 0;
  for (int64_t* field : {&member.size, &member.stored_size, &member.offset}) {
    if (*field == UINT32_MAX) *field = field64(zip64_fields(extra), 8 * wide_fields++);
  }
  const Extent local = file.read(member.offset, kLocalHeaderBytes);
  if (!starts_with(local.bytes, "PK\3\4")) fail("its ZIP directory is damaged");
  member.offset += kLocalHeaderBytes + field16(local.bytes, 26) + field16(local.bytes, 28);
  if (member.stored_size > file.size() - member.offset) fail("it is truncated");
  return member;
}

}  // namespace

ZipMember find_zip_member(Source& file, const std::string& name) {
  const Extent directory = find_directory(file);
  Bytes found, found_extra;  // of members with one name, NumPy reads the last
  for (Bytes entry = directory.bytes; !entry.empty();) {
    if (!starts_with(entry, "PK\1\2")) fail("its ZIP directory is damaged");
    const Bytes entry_name = entry.slice(kEntryBytes, field16(entry, 28));
    const Bytes extra = entry.slice(kEntryBytes + entry_name.size, field16(entry, 30));
    if (as_text(entry_name) == name) found = entry, found_extra = extra;
    entry = entry.from(kEntryBytes + entry_name.size + extra.size + field16(entry, 32));
  }
  if (found.empty()) fail("it has no member ", name, ", unlike the dataset's first file");
  return read_member(file, found, found_extra);
}

}  // namespace dlio
