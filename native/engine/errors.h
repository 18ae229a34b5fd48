#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace dlio {

// Bad data, as opposed to a bug. The stream puts the file's path in front.
struct DataError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A sound sample that does not fit the job. Skipping it would hide a wrong setting.
struct Misfit : DataError {
  using DataError::DataError;
};

// The storage failed on a file that may be sound. It is no DataError here, so that nothing can take it for damage.
struct StorageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class Error = DataError, class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Error(message.str());
}

}  // namespace dlio
