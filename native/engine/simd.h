// The instruction sets that the kernels are compiled for. Highway picks the best of them at run time.
// Files named *_kernels.cc hold the kernels, and include this before any header of Highway.
#pragma once

#include <string>
#include <vector>

// The kernels shuffle within blocks of 128 bits, which rules out SVE and Highway's one-lane fallback. Each further
// target would lengthen the build.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSSE3 | HWY_NEON | HWY_EMU128))
#define HWY_BROKEN_EMU128 0
#define HWY_WANT_SSSE3 1

namespace dlio {

// Those that this processor can run, the best first.
std::vector<std::string> instruction_sets();
std::string instruction_set_in_use();
// For tests, which compare the sets. No kernel may be running.
void use_instruction_set(const std::string& name);

}  // namespace dlio
