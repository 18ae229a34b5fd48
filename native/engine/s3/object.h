// An object store as the engine's `Storage`. Opening an object costs no request: the first answer tells its size and
// its ETag.
#pragma once

#include "engine/s3/client.h"

namespace dlio::s3 {

StorageFactory storage_factory(std::shared_ptr<Client> client);

}  // namespace dlio::s3
