#include "engine/catalog.h"

#include <algorithm>

namespace dlio {
namespace {

constexpr size_t kUsualNameBytes = 64;

std::string padded(int64_t number, int64_t count) {
  const std::string digits = std::to_string(number);
  return std::string(std::to_string(count).size() - digits.size(), '0') + digits;
}

Bytes entry(Bytes blob, Words offsets, int64_t index) {
  const Words bounds = offsets.slice(index, 2);
  return blob.slice(0, bounds[1]).from(bounds[0]);
}

void check_index(bool is_consistent) {
  if (!is_consistent) fail("The cached index is damaged: its sample counts disagree. Delete the index cache");
}

}  // namespace

int64_t Catalog::first_id(int64_t file) const {
  if (!has_layouts()) return file;
  check_index(first_ids.size == file_count + 1 && first_ids[0] == 0);
  const int64_t id = first_ids.slice(file, 1)[0];
  check_index(id >= 0 && id <= first_ids[file_count]);
  return id;
}

int64_t Catalog::samples_in(int64_t file) const { return first_id(file + 1) - first_id(file); }

Span Catalog::locate(int64_t id) const {
  if (!has_layouts()) return {id, 0, 1};
  const int64_t file = std::upper_bound(first_ids.begin(), first_ids.end(), id) - first_ids.begin() - 1;
  return {file, id - first_id(file), 1};
}

std::pair<int64_t, int64_t> Catalog::folder_and_number(int64_t file) const {
  if (folders == 0) return {-1, file};
  const int64_t count = file_count + unused_files;
  const int64_t least = count / folders, fuller = count % folders, in_fuller = fuller * (least + 1);
  const int64_t folder = file < in_fuller ? file / (least + 1) : fuller + (file - in_fuller) / least;
  const int64_t place = file < in_fuller ? file % (least + 1) : (file - in_fuller) % least;
  return {folder, place * folders + folder};
}

std::string Catalog::path(int64_t file) const {
  std::string path;
  path.reserve(root.size() + kUsualNameBytes);
  path = root;
  if (!root.empty() && root.back() != '/') path += '/';
  if (!name_offsets.empty()) return std::move(path.append(as_text(entry(name_blob, name_offsets, file))));
  const auto [folder, number] = folder_and_number(file);
  if (folders) path += padded(folder, folders) + '/';
  const int64_t count = file_count + unused_files;
  return path + prefix + '_' + padded(number, count) + "_of_" + std::to_string(count) + suffix;
}

Layout Catalog::layout(int64_t file) const {
  const Bytes patch = patch_starts.empty() ? Bytes{} : patches.from(patch_starts.slice(file, 1)[0]);
  Layout layout(layout_words.from(layout_starts.slice(file, 1)[0]), patch);
  check_index(layout.count == samples_in(file));
  return layout;
}

std::optional<uint32_t> Catalog::stamp(int64_t file) const {
  return file_stamps.empty() ? std::nullopt : std::optional(file_stamps.slice(file, 1)[0]);
}

int64_t Catalog::folder_label(int64_t file) const {
  if (!file_labels.empty()) return file_labels.slice(file, 1)[0];
  return name_offsets.empty() ? folder_and_number(file).first : -1;
}

}  // namespace dlio
