// Finds the pixels of a TIFF file that was not opened for the index.
#pragma once

#include "engine/layout.h"
#include "engine/storage.h"

namespace dlio {

// The file's only page, as one sample. Throws a DataError for any file that docs/formats.md does not list for this
// parser, which is then left to tifffile.
ArrayLayout describe_tiff(Source& file);

}  // namespace dlio
