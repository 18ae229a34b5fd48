#include "engine/codecs/jpeg_header.h"

#include <numeric>

#include "engine/codecs/jpeg_huffman.h"

namespace dlio {
namespace {

constexpr int kTableSlots = 4;
constexpr int64_t kMaxSide = 65500;  // libjpeg's limit

// Each method reads the body of one segment, and says whether our decoder can go on.
class HeaderReader {
 public:
  bool read_segment(int marker, Bytes body) {
    if (marker == kBaselineFrame || marker == kExtendedFrame) return read_frame(body);
    if (marker == kHuffmanTables) return read_huffman_tables(body);
    if (marker == kQuantizationTables) return read_quantization_tables(body);
    if (marker == kStartOfScan) return read_scan_header(body);
    if (marker == kRestartInterval && body.size == 2) {
      header.restart_interval = big_endian(body, 0, 2);
      return true;
    }
    const bool declares_rgb = marker == kAdobe && starts_with(body, "Adobe") && body.size >= 12 && body[11] == 0;
    holds_rgb_ |= declares_rgb;
    return marker == kComment || (marker >= kFirstApplication && marker <= kLastApplication);
  }

  JpegHeader header;

 private:
  bool read_frame(Bytes body) {
    if (!frame_components_.empty() || body.size < 6 || body[0] != 8) return false;
    header.height = big_endian(body, 1, 2);
    header.width = big_endian(body, 3, 2);
    header.component_count = body[5];
    if (header.height < 1 || header.width < 1 || header.height > kMaxSide || header.width > kMaxSide) return false;
    const Bytes fields = frame_components_ = body.from(6);  // of each: id, sampling, quantization table
    if ((body[5] != 1 && body[5] != 3) || fields.size != 3 * body[5]) return false;
    const int sampling = fields[1];
    if (sampling != 0x11 && sampling != 0x21 && sampling != 0x22) return false;
    if (header.component_count == 1) return true;  // a lone component has MCUs of one block
    header.luma_columns = sampling >> 4;
    header.luma_rows = sampling & 15;
    holds_rgb_ |= fields[0] == 'R';
    const bool ids_differ = fields[0] != fields[3] && fields[0] != fields[6] && fields[3] != fields[6];
    const bool interpolates = sampling == 0x11 || header.width > 4;  // libjpeg only repeats narrower chroma
    return ids_differ && interpolates && fields[4] == 0x11 && fields[7] == 0x11;
  }

  bool read_huffman_tables(Bytes body) {
    while (body.size >= 17) {
      const int kind = body[0] >> 4, slot = body[0] & 15;
      const Bytes counts = body.slice(1, 16);
      const int symbols = std::accumulate(counts.begin(), counts.end(), 0);
      if (kind > 1 || slot >= kTableSlots || symbols > 256 || symbols > body.size - 17) return false;
      (kind ? ac_ : dc_)[slot] = {counts, body.slice(17, symbols)};
      body = body.from(17 + symbols);
    }
    return body.empty();
  }

  bool read_quantization_tables(Bytes body) {
    while (!body.empty()) {
      const int precision = body[0] >> 4, slot = body[0] & 15, size = 64 * (precision + 1);
      if (precision > 1 || slot >= kTableSlots || size >= body.size) return false;
      quantizers_[slot] = body.slice(1, size);
      body = body.from(1 + size);
    }
    return true;
  }

  bool read_scan_header(Bytes body) {
    const int count = header.component_count;
    if (count == 0 || body.size != 2 * count + 4 || body[0] != count || (count == 3 && holds_rgb_)) return false;
    for (int i = 0; i < count; ++i) {
      const int dc = body[2 * i + 2] >> 4, ac = body[2 * i + 2] & 15, quantizer = frame_components_[3 * i + 2];
      if (body[2 * i + 1] != frame_components_[3 * i]) return false;
      if (dc >= kTableSlots || ac >= kTableSlots || quantizer >= kTableSlots) return false;
      const Bytes table = quantizers_[quantizer];
      if (table.empty() || !HuffmanMachine::accepts(dc_[dc], true) || !HuffmanMachine::accepts(ac_[ac], false)) {
        return false;
      }
      JpegComponent& component = header.components[i];
      component.dc = dc_[dc];
      component.ac = ac_[ac];
      for (int k = 0; k < 64; ++k) {
        component.quantizers[k].fill(table.size == 64 ? table[k] : big_endian(table, 2 * k, 2));
      }
    }
    return big_endian(body, body.size - 3, 3) == 0x003F00;  // coefficients 0 to 63, at full precision
  }

  Bytes frame_components_;
  std::array<Bytes, kTableSlots> quantizers_;
  std::array<HuffmanCodes, kTableSlots> dc_, ac_;
  bool holds_rgb_ = false;
};

}  // namespace

std::optional<JpegHeader> read_baseline_header(Bytes file) {
  HeaderReader reader;
  for (Bytes rest = file.from(2); rest.size >= 4 && rest[0] == 0xFF;) {
    const int marker = rest[1];
    const int64_t size = big_endian(rest, 2, 2);
    if (size < 2 || size > rest.size - 2 || !reader.read_segment(marker, rest.slice(4, size - 2))) break;
    reader.header.scan = rest = rest.from(2 + size);
    if (marker == kStartOfScan) return reader.header;
  }
  return std::nullopt;
}

}  // namespace dlio
