// The engine's view of dlio_imagepipe/dataset/index/catalog.py. The arrays are not copied, and must outlive it.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "engine/layout.h"

namespace dlio {

// Consecutive samples of one file, which are fetched together.
struct Span {
  int64_t file;
  int64_t first;
  int64_t count;
};

struct Catalog {
  std::string root;
  int64_t file_count = 0;
  int64_t mean_file_bytes = 0;

  Bytes name_blob;
  Words name_offsets;  // empty: names are computed from prefix, suffix, folders and unused_files
  std::string prefix, suffix;
  int64_t folders = 0;
  int64_t unused_files = 0;  // generated files beyond those used; the total is part of each name

  Words first_ids;                    // empty: one sample a file, and no layouts
  Words layout_words, layout_starts;  // files may share a layout, which tells its own length
  Bytes patches;                      // each file's differences from the layout that it shares
  View<uint32_t> patch_starts;        // empty: no file's layout is patched
  View<uint32_t> file_stamps;         // as each file was when its layout was read. May be empty

  Words sample_labels;
  View<int32_t> file_labels;

  bool has_layouts() const { return !first_ids.empty(); }
  int64_t sample_count() const { return first_id(file_count); }
  int64_t first_id(int64_t file) const;
  Span locate(int64_t id) const;
  std::string path(int64_t file) const;
  Layout layout(int64_t file) const;
  std::optional<uint32_t> stamp(int64_t file) const;
  int64_t folder_label(int64_t file) const;

 private:
  int64_t samples_in(int64_t file) const;
  std::pair<int64_t, int64_t> folder_and_number(int64_t file) const;
};

}  // namespace dlio
