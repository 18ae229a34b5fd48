#include "engine/errnos.h"

#include <cerrno>
#include <system_error>

#include "engine/errors.h"

namespace dlio {
namespace {

// strerrorname_np would need glibc 2.32, which RHEL 8 lacks.
std::string errno_name(int error) {
#define NAMED(name) \
  {                 \
    name, #name     \
  }
  constexpr std::pair<int, const char*> kErrnos[] = {
      NAMED(EPERM),        NAMED(EIO),         NAMED(ENXIO),        NAMED(EBADF),     NAMED(EAGAIN),
      NAMED(ENOMEM),       NAMED(EACCES),      NAMED(EFAULT),       NAMED(EBUSY),     NAMED(ENODEV),
      NAMED(EINVAL),       NAMED(ENFILE),      NAMED(EMFILE),       NAMED(ENOSPC),    NAMED(EROFS),
      NAMED(EPIPE),        NAMED(EDEADLK),     NAMED(ENOLCK),       NAMED(ENOSYS),    NAMED(ENODATA),
      NAMED(ETIME),        NAMED(ENOLINK),     NAMED(ECOMM),        NAMED(EPROTO),    NAMED(EBADMSG),
      NAMED(ENOTSUP),      NAMED(ENETDOWN),    NAMED(ENETUNREACH),  NAMED(ENETRESET), NAMED(ECONNABORTED),
      NAMED(ECONNRESET),   NAMED(ENOBUFS),     NAMED(ENOTCONN),     NAMED(ESHUTDOWN), NAMED(ETIMEDOUT),
      NAMED(ECONNREFUSED), NAMED(EHOSTDOWN),   NAMED(EHOSTUNREACH), NAMED(ESTALE),    NAMED(EUCLEAN),
      NAMED(EREMOTEIO),    NAMED(EDQUOT),      NAMED(ENOMEDIUM),    NAMED(ECANCELED), NAMED(ENOKEY),
      NAMED(EKEYEXPIRED),  NAMED(EKEYREVOKED), NAMED(EKEYREJECTED)};
#undef NAMED
  for (const auto& [number, name] : kErrnos) {
    if (number == error) return name;
  }
  return "errno " + std::to_string(error);
}

const char* advice_for(int error) {
  if (error == EMFILE) return "Raise `ulimit -n`, or lower reader.read_threads";
  if (error == EACCES)
    return "The file may be sound, so it is never skipped. Check its permissions and your credentials";
  return "The file may be sound, so it is never skipped. Check the storage and this host";
}

}  // namespace

void fail_with_errno(const char* verb, int error) {
  const std::string cause = std::generic_category().message(error);
  for (int vanished : {ENOENT, ENOTDIR, EISDIR, ELOOP, ENAMETOOLONG}) {
    if (error == vanished) fail("it cannot be ", verb, ": ", cause);
  }
  fail<StorageError>("it cannot be ", verb, ": ", cause, " (", errno_name(error), "). ", advice_for(error));
}

}  // namespace dlio
