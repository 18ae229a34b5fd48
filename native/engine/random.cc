#include "engine/random.h"

#include "engine/split_mix.h"

namespace dlio {
namespace {

uint64_t join(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }

}  // namespace

PhiloxBlock philox(uint64_t key, PhiloxBlock counter) {
  uint32_t key_low = key, key_high = key >> 32;
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * counter[0], second = uint64_t{0xCD9E8D57} * counter[2];
    counter = {uint32_t(second >> 32) ^ counter[1] ^ key_low, uint32_t(second),
               uint32_t(first >> 32) ^ counter[3] ^ key_high, uint32_t(first)};
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  return counter;
}

PhiloxBlock SampleKey::block(uint32_t purpose, uint32_t number) const {
  return philox(seed, {uint32_t(id), uint32_t(id >> 32), epoch, purpose << 8 | number});
}

double SampleKey::draw(uint32_t purpose, uint32_t number) const {
  return block(purpose, number / 4)[number % 4] * 0x1p-32;
}

Permutation::Permutation(int64_t size, const SampleKey& key, Purpose purpose) : size_(size) {
  while ((size - 1) >> half_bits_ >> half_bits_ > 0) ++half_bits_;
  for (std::size_t round = 0; round < round_keys_.size(); ++round) {
    const PhiloxBlock block = key.block(purpose, round);
    round_keys_[round] = join(block[0], block[1]);
  }
}

int64_t Permutation::operator()(int64_t position) const {
  const uint64_t mask = (uint64_t{1} << half_bits_) - 1;
  uint64_t value = position;
  do {
    uint64_t left = value >> half_bits_, right = value & mask;
    for (uint64_t round_key : round_keys_) {
      const uint64_t mixed = left ^ (split_mix(right + round_key) & mask);
      left = right;
      right = mixed;
    }
    value = left << half_bits_ | right;
  } while (value >= uint64_t(size_));
  return value;
}

uint64_t hash_delivery(int64_t position, int64_t id) {
  return split_mix(split_mix(position + 0x9E3779B97F4A7C15) + id);
}

}  // namespace dlio
