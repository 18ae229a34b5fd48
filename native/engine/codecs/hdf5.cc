#include "engine/codecs/hdf5.h"

#include <algorithm>

#include "engine/codecs/chunk_filters.h"
#include "engine/codecs/hdf5_objects.h"
#include "engine/limits.h"

namespace dlio::hdf5 {
namespace {

constexpr int64_t kPageBytes = 8 << 10;
constexpr int64_t kBudgetBytes = 8 << 20, kLeastCharge = 1 << 10;
constexpr int64_t kMostChunks = 1 << 16;

// Returns whether the dataset cannot grow: its shape is also its maximum shape.
bool parse_dataspace(Fields space, ArrayLayout& layout) {
  const int64_t version = space.number(1), rank = space.number(1), flags = space.number(1);
  require(rank <= kMaxAxes && (version == 1 || (version == 2 && space.number(1) < 2)));  // 2 is a null space
  if (version == 1) space.take(5);
  for (int64_t axis = 0; axis < rank; ++axis) require(layout.shape.emplace_back(space.number(8)) > 0);
  bool is_greatest = true;
  for (int64_t side : layout.shape) {
    const int64_t greatest = flags & 1 ? space.number(8) : side;
    require(greatest < 0 || greatest >= side);
    is_greatest &= greatest == side;
  }
  return is_greatest;
}

// Integers that use all their bits, and IEEE floats.
void parse_datatype(Fields type, ArrayLayout& layout) {
  const int64_t kind = type.number(1) & 15, bits = type.number(3), size = type.number(4);
  require(kind <= 1 && size <= 8 && type.number(2) == 0 && type.number(2) == 8 * size);
  layout.swapped = bits & 1 && size > 1;
  layout.dtype = numeric_dtype(kind == 1 ? 'f' : bits & 8 ? 'i' : 'u', size);
  if (kind == 0) return;
  const int64_t exponent = size == 2 ? 5 : size == 4 ? 8 : 11, sign = 8 * size - 1, mantissa = sign - exponent;
  require((bits & ~1) == (sign << 8 | 0x20));
  for (int64_t expected : {mantissa, exponent, int64_t{0}, mantissa}) require(type.number(1) == expected);
  require(type.number(4) == (1 << (exponent - 1)) - 1);
}

void parse_filters(Fields pipeline, ArrayLayout& layout) {
  const int64_t version = pipeline.number(1);
  require(version == 1 || version == 2);
  std::vector<Hdf5Filter> stored(pipeline.number(1));
  if (version == 1) pipeline.take(6);
  for (auto& [code, parameters] : stored) {
    code = pipeline.number(2);
    const int64_t name_bytes = version == 1 || code >= 256 ? pipeline.number(2) : 0;
    pipeline.take(2);
    const int64_t count = pipeline.number(2);
    pipeline.take(name_bytes);
    for (int64_t i = 0; i < count; ++i) parameters.push_back(pipeline.number(4));
    if (version == 1 && count % 2) pipeline.take(4);
  }
  const auto filters = engine_filters(stored, layout.dtype.size);
  require(filters.has_value());
  layout.filters = *filters;
}

// Fills the chunk table of a layout from the dataset's index of chunks.
class ChunkTable {
 public:
  ChunkTable(Source& file, const ArrayLayout& layout)
      : file_(file),
        layout_(layout),
        grid_(layout.grid()),
        count_(byte_count(grid_, 1)),
        plain_bytes_(checked_extent(byte_count(layout.chunk_shape, layout.dtype.size))) {
    require(count_ <= kMostChunks);
    words_.resize(3 * count_);
  }

  void read_tree(int64_t address, int64_t above = 16) {
    TreeNode node(file_, address, 1, 8 * (grid_.size() + 2));
    require(node.level < above);
    for (Fields& entries = node.entries; node.children-- > 0;) {
      const int64_t size = entries.number(4), skipped = entries.number(4);
      int64_t index = 0;
      for (size_t axis = 0; axis < grid_.size(); ++axis) {
        const int64_t corner = entries.number(8), side = layout_.chunk_shape[axis];
        require(corner >= 0 && corner < layout_.shape[axis] && corner % side == 0);
        index = index * grid_[axis] + corner / side;
      }
      require(entries.number(8) == 0);
      const int64_t child = entries.number(8);
      node.level ? read_tree(child, node.level) : set(index, {child, size, skipped});
    }
  }

  // The indexes of the newer format, for a dataset that cannot grow.
  void read_index(Fields message, bool has_filtered_single) {
    enum { kSingle = 1, kImplicit, kFixedArray };
    const int64_t type = message.number(1);
    if (type == kFixedArray) {
      message.take(1);
      return read_fixed_array(message.number(8));
    }
    require(type == kSingle ? count_ == 1 : type == kImplicit && !has_filtered_single);
    const int64_t size = has_filtered_single ? message.number(8) : plain_bytes_;
    const int64_t skipped = has_filtered_single ? message.number(4) : 0, address = message.number(8);
    for (int64_t i = 0; i < count_; ++i) set(i, {address + i * size, size, skipped});
  }

  // An unwritten chunk would need the dataset's fill settings.
  SharedWords finish() {
    for (int64_t i = 0; i < count_; ++i) require(words_[3 * i + 1] > 0);
    return std::make_shared<const std::vector<int64_t>>(std::move(words_));
  }

 private:
  void read_fixed_array(int64_t address) {
    Fields head{checked(file_.read(address, 28).bytes)};
    head.expect({"FAHD\0", 5});
    const int64_t is_filtered = head.number(1), entry_bytes = head.number(1), page_bits = head.number(1);
    require(head.number(8) == count_ && page_bits < 32 && count_ <= int64_t{1} << page_bits);
    Fields block{checked(file_.read(head.number(8), 18 + count_ * entry_bytes).bytes)};
    block.expect({"FADB\0", 5});
    block.take(9);
    for (int64_t i = 0; i < count_; ++i) {
      set(i, {block.number(8), is_filtered ? block.number(entry_bytes - 12) : plain_bytes_,
              is_filtered ? block.number(4) : 0});
    }
  }

  void set(int64_t index, const Chunk& chunk) {
    require(chunk.offset > 0 && chunk.size <= file_.size() - chunk.offset && words_[3 * index + 1] == 0);
    require(!layout_.filters.empty() || chunk.size == plain_bytes_);
    words_[3 * index] = chunk.offset;
    words_[3 * index + 1] = chunk.size;
    words_[3 * index + 2] = chunk.skipped_filters;
  }

  Source& file_;
  const ArrayLayout& layout_;
  const Shape grid_;
  const int64_t count_, plain_bytes_;
  std::vector<int64_t> words_;
};

void parse_storage(Source& file, Fields message, bool is_greatest, ArrayLayout& layout) {
  enum { kContiguous = 1, kChunked };
  const int64_t version = message.number(1), storage = message.number(1);
  const int64_t bytes = checked_extent(byte_count(layout.shape, layout.dtype.size));
  require(version == 3 || version == 4);
  if (storage == kContiguous) {
    const int64_t address = message.number(8);
    require(address > 0 && message.number(8) == bytes && bytes <= file.size() - address && layout.filters.empty());
    layout.chunk_shape = layout.shape;
    layout.only_chunk = {address, bytes};
    return;
  }
  require(storage == kChunked && !layout.shape.empty());
  const int64_t flags = version == 4 ? message.number(1) : 0;  // 1: edge chunks are stored unfiltered
  require(!(flags & ~2) && message.number(1) == int64_t(layout.shape.size()) + 1 && (version == 3 || is_greatest));
  const int64_t tree = version == 3 ? message.number(8) : 0, width = version == 3 ? 4 : message.number(1);
  while (layout.chunk_shape.size() < layout.shape.size()) {
    require(layout.chunk_shape.emplace_back(message.number(width)) > 0);
  }
  require(message.number(width) == layout.dtype.size);
  ChunkTable table(file, layout);
  version == 3 ? table.read_tree(tree) : table.read_index(message, flags & 2);
  layout.owner = table.finish();
  layout.chunk_table = {layout.owner->data(), int64_t(layout.owner->size())};
}

// Gives the address of the root group.
int64_t parse_superblock(Source& file) {
  Fields block{file.read(0, 96).bytes};
  const Bytes whole = block.rest;
  block.expect("\x89HDF\r\n\x1a\n");
  const int64_t version = block.number(1);
  const bool is_old = version < 2;
  require(version <= 3);
  if (is_old) {
    block.expect({"\0\0\0\0\x08\x08", 6});
    block.take(version == 0 ? 9 : 13);
  } else {
    checked(whole.slice(0, 48));
    block.expect({"\x08\x08\0", 3});  // the flags are set while a program writes the file
  }
  require(block.number(8) == 0);  // the base address
  block.take(8);
  require(block.number(8) <= file.size());  // the end-of-file address
  if (is_old) {
    require(block.number(8) == -1);  // no driver spreads it over several files
    block.take(8);
  }
  return block.number(8);
}

}  // namespace
}  // namespace dlio::hdf5

namespace dlio {

Hdf5File::Hdf5File(Source& file) : file_(file), budget_(hdf5::kBudgetBytes), root_(hdf5::parse_superblock(*this)) {}

Extent Hdf5File::read(int64_t offset, int64_t size) {
  budget_ -= std::max(size, hdf5::kLeastCharge);
  hdf5::require(budget_ >= 0 && offset >= 0 && size >= 0 && size <= file_.size() - offset);
  for (auto page = pages_.rbegin(); page != pages_.rend(); ++page) {
    const int64_t start = offset - page->first;
    if (start >= 0 && start + size <= page->second.bytes.size) return page->second.slice(start, size);
  }
  const int64_t ahead = std::min(std::max(size, hdf5::kPageBytes), file_.size() - offset);
  return pages_.emplace_back(offset, file_.read(offset, ahead)).second.slice(0, size);
}

ArrayLayout Hdf5File::describe(std::string_view path) {
  using namespace hdf5;
  Object object(*this, root_);
  while (!path.empty()) {
    const std::string_view name = path.substr(0, path.find('/'));
    path.remove_prefix(std::min(name.size() + 1, path.size()));
    if (!name.empty()) object = Object(*this, object.member(*this, name));
  }
  require(!object.has(kExternalFiles));
  ArrayLayout layout;
  const bool is_greatest = parse_dataspace(object.message(kDataspace), layout);
  parse_datatype(object.message(kDatatype), layout);
  if (object.has(kFilterPipeline)) parse_filters(object.message(kFilterPipeline), layout);
  parse_storage(*this, object.message(kDataLayout), is_greatest, layout);
  return layout;
}

}  // namespace dlio
