// What a failed system call says about a file. dlio_imagepipe/storage/failures.py has the same rule and words.
#pragma once

namespace dlio {

// Throws a DataError if the file has vanished, and else a StorageError. `verb`: "opened" or "read".
[[noreturn]] void fail_with_errno(const char* verb, int error);

}  // namespace dlio
