// One program for all targets, since each build is slow. DLIO_FUZZ_TARGET chooses.
#include "fuzz/fuzz.h"

#include <map>
#include <string>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace dlio;
  static const auto target = [] {
    const std::map<std::string, void (*)(Bytes)> targets{
        {"npy", fuzz::npy},       {"npz", fuzz::npz},         {"tfrecord", fuzz::tfrecord},
        {"chunks", fuzz::chunks}, {"parquet", fuzz::parquet}, {"hdf5", fuzz::hdf5},
        {"png", fuzz::png},       {"jpeg", fuzz::jpeg},       {"index", fuzz::index},
        {"tiff", fuzz::tiff},     {"csv", fuzz::csv}};
    const char* name = std::getenv("DLIO_FUZZ_TARGET");
    fuzz::expect(name && targets.count(name), "DLIO_FUZZ_TARGET names a target");
    return targets.at(name);
  }();
  static const bool explains = std::getenv("DLIO_FUZZ_EXPLAIN");
  try {
    target({data, int64_t(size)});
    if (explains) std::puts("accepted");
  } catch (const DataError& error) {
    if (explains) std::printf("refused: %s\n", error.what());
  }
  return 0;
}
