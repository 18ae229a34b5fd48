// Where a Parquet file's column chunks lie. pyarrow can tell that too, but it ends the process on some damaged footers
// and on encrypted columns, and it makes a Python object for each chunk.
#pragma once

#include <string>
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
  int64_t metadata_at = 0;  // where its ColumnMetaData starts in the footer
};

struct RowGroup {
  int64_t rows = 0;
  std::vector<ColumnChunk> chunks;
};

struct ParquetFooter {
  std::string schema;  // the fields that describe the columns and the writer, still in Thrift's compact protocol
  int64_t rows = 0;
  std::vector<RowGroup> groups;
};

// `footer` is a FileMetaData in Thrift's compact protocol. The numbers come as stored, unchecked.
ParquetFooter parse_parquet_footer(Bytes footer);
// A footer with other row groups, whose chunks are those of `original` at new offsets. A chunk whose `metadata_at` is 0
// gets an empty description, and cannot be read.
std::string write_parquet_footer(const ParquetFooter& footer, Bytes original);

}  // namespace dlio
