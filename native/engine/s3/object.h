// An object as a `Source`. Opening it costs no request: the first answer tells its size and its ETag.
#pragma once

#include "engine/s3/client.h"

namespace dlio::s3 {

struct StoreSettings {
  std::shared_ptr<Client> client;
  Pool& pool;
  Monitor& monitor;
  int64_t transfer_bytes;
};

class Object : public Source, private Receiver {
 public:
  struct Version {
    int64_t size;
    std::string etag, last_modified;
  };

  Object(const StoreSettings& settings, std::string url, std::optional<uint32_t> stamp, Cancelled cancelled)
      : settings_(settings), url_(std::move(url)), stamp_(stamp), cancelled_(std::move(cancelled)) {}

  // If no answer has told it yet, this fetches the object's first bytes, and keeps them for later reads.
  Version version(int64_t first_bytes);

  int64_t size() override { return version(settings_.transfer_bytes).size; }
  Extent read(int64_t offset, int64_t size) override { return read_ranges({{offset, size}})[0]; }
  std::vector<Extent> read_ranges(const std::vector<ByteRange>& ranges) override;
  void skim_ranges(const std::vector<ByteRange>& ranges, int64_t kept, uint8_t* to) override;
  void skim(int64_t offset, int64_t size, int64_t kept, uint8_t* to) override {
    skim_ranges({{offset, size}}, kept, to);
  }

 private:
  std::string expected_etag() const override;
  Destination accept(const Part& part, const Answer& answer) override;

  Extent checked_start(const std::vector<ByteRange>& ranges) const;
  void plan(ByteRange range, int64_t kept, uint8_t* to, Bytes start, std::vector<Part>& parts) const;
  void get(const std::vector<Part>& parts);

  const StoreSettings settings_;
  const std::string url_;
  const std::optional<uint32_t> stamp_;
  const Cancelled cancelled_;
  mutable std::mutex mutex_;
  std::optional<Version> version_;
  Extent start_;  // the first bytes, if `version` fetched them
};

StorageFactory storage_factory(std::shared_ptr<Client> client);

}  // namespace dlio::s3
