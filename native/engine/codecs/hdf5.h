// Finds a dataset in an HDF5 file that was not opened for the index. It knows the forms that writers commonly choose,
// and throws a DataError for any other, which is then left to HDF5 itself. docs/formats.md lists them.
#pragma once

#include <string_view>

#include "engine/layout.h"
#include "engine/storage.h"

namespace dlio {

// As a `Source` it reads ahead and keeps what it has read, since a file's structures are small and lie together.
class Hdf5File : public Source {
 public:
  explicit Hdf5File(Source& file);

  int64_t size() override { return file_.size(); }
  Extent read(int64_t offset, int64_t size) override;

  // The dataset at this path, as one sample.
  ArrayLayout describe(std::string_view path);

 private:
  Source& file_;
  std::vector<std::pair<int64_t, Extent>> pages_;  // with their offsets
  int64_t budget_;                                 // ends a walk through structures that point in a circle
  int64_t root_;
};

}  // namespace dlio
