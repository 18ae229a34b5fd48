#include "engine/s3/libcurl.h"

#include <dlfcn.h>

#include "engine/errors.h"

namespace dlio::s3 {
namespace {

void* or_refuse(void* found) {
  if (found) return found;
  fail<StorageError>("Reading from an object store needs libcurl, built with OpenSSL (", dlerror(),
                     "). Install libcurl4 with apt, or libcurl with dnf or conda.");
}

}  // namespace

void* Libcurl::load_library() { return or_refuse(dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL)); }

void* Libcurl::symbol(const char* name) const { return or_refuse(dlsym(library_, name)); }

const Libcurl& libcurl() {
  static const Libcurl loaded = [] {
    const Libcurl library;
    if (const CURLcode code = library.global_init(CURL_GLOBAL_DEFAULT)) {
      fail<StorageError>("libcurl cannot start: ", library.easy_strerror(code), ".");
    }
    return library;
  }();
  return loaded;
}

}  // namespace dlio::s3
