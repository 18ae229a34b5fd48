// HDF5's object headers and groups, as its File Format Specification (version 3.0) has them. Addresses and lengths
// take 8 bytes.
#pragma once

#include <string_view>

#include "engine/storage.h"

namespace dlio::hdf5 {

inline void require(bool holds) {
  if (!holds) fail("its HDF5 structure is damaged, or of a form that the engine does not parse");
}

// Little-endian fields, one after another.
struct Fields {
  Bytes take(int64_t size);
  int64_t number(int width);  // -1 for an undefined address
  void expect(std::string_view signature) { require(as_text(take(signature.size())) == signature); }

  Bytes rest;
};

// Verifies the checksum that ends a structure, and returns the bytes before it.
Bytes checked(Bytes structure);

enum MessageType {
  kDataspace = 1,
  kDatatype = 3,
  kLink = 6,
  kExternalFiles = 7,
  kDataLayout = 8,
  kFilterPipeline = 11,
  kContinuation = 16,
  kSymbolTable = 17
};

// The messages of a group or a dataset. `file` must keep alive what it has read.
class Object {
 public:
  Object(Source& file, int64_t address);

  bool has(MessageType type) const;
  Fields message(MessageType type) const;
  // The address of what a hard link in this group leads to.
  int64_t member(Source& file, std::string_view name) const;

 private:
  struct Message {
    int64_t type;
    bool is_shared;
    Bytes body;
  };

  std::vector<Message> messages_;
};

// A node of a version 1 B-tree: a key before each child, and one after the last.
struct TreeNode {
  TreeNode(Source& file, int64_t address, int type, int64_t key_bytes);

  int64_t level;
  int64_t children;
  Fields entries;
};

}  // namespace dlio::hdf5
