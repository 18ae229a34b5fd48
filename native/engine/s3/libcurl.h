// The system's libcurl, and the OpenSSL that it uses. They are loaded on first use rather than linked, so that their
// thirty libraries stay out of the wheel and of other jobs, and get the system's security updates.
// Each function is looked up in that library, so TensorFlow's copy of the same name is never called.
#pragma once

#include <curl/curl.h>

#include <cstddef>
#include <cstdint>

namespace dlio::s3 {

class Libcurl {
  static void* load_library();
  void* symbol(const char* name) const;
  void* const library_ = load_library();

 public:
#define DLIO_FROM_CURL(name) \
  decltype(&curl_##name) const name = reinterpret_cast<decltype(&curl_##name)>(symbol("curl_" #name))
  DLIO_FROM_CURL(global_init);
  DLIO_FROM_CURL(easy_init);
  DLIO_FROM_CURL(easy_setopt);
  DLIO_FROM_CURL(easy_getinfo);
  DLIO_FROM_CURL(easy_strerror);
  DLIO_FROM_CURL(easy_cleanup);
  DLIO_FROM_CURL(multi_init);
  DLIO_FROM_CURL(multi_setopt);
  DLIO_FROM_CURL(multi_add_handle);
  DLIO_FROM_CURL(multi_remove_handle);
  DLIO_FROM_CURL(multi_perform);
  DLIO_FROM_CURL(multi_wait);
  DLIO_FROM_CURL(multi_info_read);
  DLIO_FROM_CURL(multi_cleanup);
#undef DLIO_FROM_CURL

  // These are the same in OpenSSL 1.1 and 3.
  using Hash = uint8_t* (*)(const void* data, size_t size, uint8_t* digest);
  using Hmac = uint8_t* (*)(const void* method, const void* key, int key_size, const void* data, size_t size,
                            uint8_t* digest, unsigned* digest_size);
  const Hash sha256 = reinterpret_cast<Hash>(symbol("SHA256"));
  const Hmac hmac = reinterpret_cast<Hmac>(symbol("HMAC"));
  const void* const sha256_method = reinterpret_cast<const void* (*)()>(symbol("EVP_sha256"))();
  void* (*const store_new)() = reinterpret_cast<void* (*)()>(symbol("X509_STORE_new"));
  void (*const store_free)(void*) = reinterpret_cast<void (*)(void*)>(symbol("X509_STORE_free"));
  using Load = int (*)(void* store, const char* file, const char* folder);
  const Load store_load = reinterpret_cast<Load>(symbol("X509_STORE_load_locations"));
  using Trust = void (*)(void* tls_context, void* store);
  const Trust trust_store = reinterpret_cast<Trust>(symbol("SSL_CTX_set1_cert_store"));
};

// Throws a StorageError if the library is missing.
const Libcurl& libcurl();

}  // namespace dlio::s3
