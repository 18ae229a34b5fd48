// All randomness is a pure function of its key, so that no result depends on threads or on order of work.
#pragma once

#include <array>
#include <cstdint>

namespace dlio {

using PhiloxBlock = std::array<uint32_t, 4>;

// Philox4x32-10 (Salmon et al., 2011).
PhiloxBlock philox(uint64_t key, PhiloxBlock counter);

// What a draw is for. A transform's purpose is its position in the list.
enum Purpose : uint32_t { kSampleOrder = 1 << 16, kRunOrder, kWindowOrder, kPreprocessTime, kNoise };

struct SampleKey {
  uint64_t seed;
  uint32_t epoch;
  uint64_t id;

  PhiloxBlock block(uint32_t purpose, uint32_t number) const;
  // Draw `number` of the purpose's vector, uniform in [0, 1).
  double draw(uint32_t purpose, uint32_t number) const;
};

// A bijection on [0, size) in constant memory: a Feistel network, walked until it lands within the range.
class Permutation {
 public:
  Permutation(int64_t size, const SampleKey& key, Purpose purpose);
  int64_t operator()(int64_t position) const;

 private:
  int64_t size_;
  int half_bits_ = 4;  // narrower halves mix poorly
  std::array<uint64_t, 8> round_keys_;
};

// The hash that is summed into an epoch's order digest.
uint64_t hash_delivery(int64_t position, int64_t id);

// Incompressible bytes. No two streams share a block.
void fill_random(uint8_t* to, int64_t size, uint64_t seed, uint64_t stream);

}  // namespace dlio
