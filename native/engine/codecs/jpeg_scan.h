// Reads the one scan of a baseline JPEG.
//
// Each code's position depends on the code before, so a plain decoder mostly waits for its own lookups. But Huffman
// decoding falls into step wherever it starts. So several lanes run through stretches of the scan at once, in one
// thread, and only record their steps. Each stretch is then joined to the one before at an MCU that both reached, and
// coefficients are taken from the steps inside the crop. The whole scan is read, so damage is found whatever the crop.
#pragma once

#include "engine/codecs/jpeg_header.h"
#include "engine/codecs/jpeg_pixels.h"

namespace dlio {

// With null `pixels`, the scan is only checked. False: its markers are irregular, and nothing was read.
bool read_scan(const JpegHeader& header, JpegPixels* pixels);

[[noreturn]] inline void fail_short_scan() { fail("the JPEG's scan ends before its last row (premature end of data)"); }

}  // namespace dlio
