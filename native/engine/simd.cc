#include "engine/simd.h"

#include <hwy/targets.h>

#include <stdexcept>

#include "engine/errors.h"

namespace dlio {
namespace {

const std::vector<int64_t> kTargets = hwy::SupportedAndGeneratedTargets();
int64_t target_in_use = kTargets.front();

std::string name_of(int64_t target) {
  if (target == HWY_AVX3) return "avx512";
  if (target == HWY_AVX2) return "avx2";
  if (target == HWY_SSSE3) return "ssse3";
  return target == HWY_NEON ? "neon" : "portable";
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (int64_t target : kTargets) names.push_back(name_of(target));
  return names;
}

std::string instruction_set_in_use() { return name_of(target_in_use); }

void use_instruction_set(const std::string& name) {
  for (int64_t target : kTargets) {
    if (name_of(target) == name) return hwy::SetSupportedTargetsForTest(target_in_use = target);
  }
  fail<std::invalid_argument>("this processor cannot run ", name);
}

}  // namespace dlio
