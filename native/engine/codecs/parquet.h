// Where a Parquet file's column chunks lie. pyarrow can tell that too, but it ends the process on some damaged footers
// and on encrypted columns, and it makes a Python object for each chunk.
#pragma once

#include <vector>

#include "engine/bytes.h"

namespace dlio {

struct ColumnChunk {
  int64_t offset = 0;  // of the first page
  int64_t stored_bytes = 0;
  int64_t decoded_bytes = 0;
  int64_t values = 0;
  int64_t codec = 0;
  bool in_other_file = false;
  bool encrypted = false;
};

struct RowGroup {
  int64_t rows = 0;
  std::vector<ColumnChunk> chunks;
};

// `footer` is a FileMetaData in Thrift's compact protocol. The numbers come as stored, unchecked.
std::vector<RowGroup> parquet_row_groups(Bytes footer);

}  // namespace dlio
