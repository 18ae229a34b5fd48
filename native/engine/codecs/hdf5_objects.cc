#include "engine/codecs/hdf5_objects.h"

#include <algorithm>

namespace dlio::hdf5 {
namespace {

constexpr int64_t kChecksumBytes = 4;
#if defined(DLIO_SANITIZED)
constexpr bool kChecksStructures = false;  // or the fuzzer's changes would never get past a checksum
#else
constexpr bool kChecksStructures = true;
#endif

constexpr uint32_t rotated(uint32_t word, int bits) { return word << bits | word >> (32 - bits); }

// Bob Jenkins's lookup3 hash, with the seed 0.
uint32_t lookup3(Bytes bytes) {
  uint32_t state[3];
  std::fill_n(state, 3, 0xDEADBEEF + uint32_t(bytes.size));
  for (int64_t at = 0; at < bytes.size; at += 12) {
    uint32_t words[3] = {};
    std::memcpy(words, bytes.data + at, std::min<int64_t>(12, bytes.size - at));
    for (int i = 0; i < 3; ++i) state[i] += words[i];
    int turn = 0;
    if (at + 12 < bytes.size) {
      for (int bits : {4, 6, 8, 16, 19, 4}) {
        uint32_t &own = state[turn % 3], &next = state[(turn + 1) % 3], &last = state[(turn + 2) % 3];
        own = (own - last) ^ rotated(last, bits);
        last += next;
        ++turn;
      }
    } else {
      for (int bits : {14, 11, 25, 16, 4, 14, 24}) {
        uint32_t &own = state[(turn + 2) % 3], &last = state[(turn + 1) % 3];
        own = (own ^ last) - rotated(last, bits);
        ++turn;
      }
    }
  }
  return state[2];
}

// A group of the old kind is a B-tree of lists of entries, whose names lie in a heap.
int64_t find_symbol(Source& file, Fields table, std::string_view name) {
  int64_t address = table.number(8);
  Fields heap{file.read(table.number(8), 32).bytes};
  heap.expect({"HEAP\0\0\0\0", 8});
  const int64_t heap_bytes = heap.number(8);
  heap.take(8);
  const Bytes names = file.read(heap.number(8), heap_bytes).bytes;
  const auto name_at = [&](int64_t offset) {
    const std::string_view text = as_text(names.from(offset)).substr(0, name.size() + 1);
    return text.substr(0, text.find('\0'));
  };
  for (bool is_leaf = false; !is_leaf;) {
    TreeNode node(file, address, 0, 8);
    node.entries.take(8);
    do address = node.entries.number(8);
    while (name_at(node.entries.number(8)) < name);
    is_leaf = node.level == 0;
  }
  Fields list{file.read(address, 8).bytes};
  list.expect({"SNOD\1\0", 6});
  for (Fields entries{file.read(address + 8, 40 * list.number(2)).bytes};; entries.take(20)) {
    const int64_t name_offset = entries.number(8), header = entries.number(8), cache_type = entries.number(4);
    if (name_at(name_offset) != name) continue;
    require(cache_type < 2);  // 2 is a soft link
    return header;
  }
}

}  // namespace

Bytes Fields::take(int64_t size) {
  const Bytes taken = rest.slice(0, size);
  rest = rest.from(size);
  return taken;
}

int64_t Fields::number(int width) {
  require(width >= 1 && width <= 8);
  int64_t value = 0;
  std::memcpy(&value, take(width).data, width);
  require(value >= -1 && value < int64_t{1} << 60);  // so that sums cannot overflow
  return value;
}

Bytes checked(Bytes structure) {
  const Bytes body = structure.slice(0, structure.size - kChecksumBytes);
  require(!kChecksStructures || lookup3(body) == little_endian<uint32_t>(structure, body.size));
  return body;
}

Object::Object(Source& file, int64_t address) {
  Fields prefix{file.read(address, 16).bytes};
  const bool is_old = prefix.rest[0] == 1;
  int64_t flags = 0;
  std::vector<Bytes> blocks;
  if (is_old) {
    prefix.take(8);
    blocks.push_back(file.read(address + 16, prefix.number(4)).bytes);
  } else {
    prefix.expect("OHDR\2");
    flags = prefix.number(1);
    const int size_at = 6 + (flags & 0x20 ? 16 : 0) + (flags & 0x10 ? 4 : 0), width = 1 << (flags & 3);
    const int64_t size = Fields{file.read(address + size_at, width).bytes}.number(width);
    blocks.push_back(checked(file.read(address, size_at + width + size + kChecksumBytes).bytes).from(size_at + width));
  }
  const int unused_bytes = is_old ? 3 : flags & 4 ? 2 : 0, head_bytes = 4 + is_old + unused_bytes;
  for (size_t i = 0; i < blocks.size(); ++i) {
    for (Fields block{blocks[i]}; block.rest.size >= head_bytes;) {
      const int64_t type = block.number(1 + is_old), size = block.number(2), message_flags = block.number(1);
      block.take(unused_bytes);
      messages_.push_back({type, bool(message_flags & 2), block.take(size)});
      if (type != kContinuation) continue;
      Fields place{messages_.back().body};
      const int64_t offset = place.number(8);
      Fields next{file.read(offset, place.number(8)).bytes};
      if (!is_old) (next = {checked(next.rest)}).expect("OCHK");
      blocks.push_back(next.rest);
    }
  }
}

bool Object::has(MessageType type) const {
  return std::any_of(messages_.begin(), messages_.end(), [&](const Message& one) { return one.type == type; });
}

Fields Object::message(MessageType type) const {
  const auto found = std::find_if(messages_.begin(), messages_.end(), [&](auto& one) { return one.type == type; });
  require(found != messages_.end() && !found->is_shared);
  return {found->body};
}

int64_t Object::member(Source& file, std::string_view name) const {
  if (has(kSymbolTable)) return find_symbol(file, message(kSymbolTable), name);
  for (const Message& one : messages_) {
    if (one.type != kLink) continue;
    Fields link{one.body};
    link.expect("\1");
    const int64_t flags = link.number(1);
    const bool is_hard = !(flags & 8) || link.number(1) == 0;
    link.take((flags & 4 ? 8 : 0) + (flags & 0x10 ? 1 : 0));
    if (as_text(link.take(link.number(1 << (flags & 3)))) == name && is_hard) return link.number(8);
  }
  fail("it has no hard link ", name);
}

TreeNode::TreeNode(Source& file, int64_t address, int type, int64_t key_bytes) {
  Fields head{file.read(address, 24).bytes};
  head.expect("TREE");
  require(head.number(1) == type);
  level = head.number(1);
  children = head.number(2);
  entries = {file.read(address + 24, children * (key_bytes + 8) + key_bytes).bytes};
}

}  // namespace dlio::hdf5
