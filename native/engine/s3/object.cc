#include "engine/s3/object.h"

#include <algorithm>

#include "engine/codecs/checksum.h"
#include "engine/limits.h"

namespace dlio::s3 {
namespace {

// The same as the `Status.stamp` of an object in Python: the CRC-32 of its ETag without the quotes.
uint32_t etag_stamp(std::string_view etag) {
  etag.remove_prefix(std::min(etag.find_first_not_of('"'), etag.size()));
  etag = etag.substr(0, etag.find_last_not_of('"') + 1);
  return crc32({reinterpret_cast<const uint8_t*>(etag.data()), int64_t(etag.size())}, 0);
}

void check_within(ByteRange range, int64_t object_size) {
  if (range.offset < 0 || range.size < 0 || range.offset > object_size || range.size > object_size - range.offset) {
    fail("it is truncated: ", range.size, " bytes are needed at offset ", range.offset, ", but it has ", object_size);
  }
}

struct StoreSettings {
  std::shared_ptr<Client> client;
  Pool& pool;
  Monitor& monitor;
  int64_t transfer_bytes;
};

class Object : public Source, private Receiver {
 public:
  Object(const StoreSettings& settings, std::string url, std::optional<uint32_t> stamp, Cancelled cancelled)
      : settings_(settings), url_(std::move(url)), stamp_(stamp), cancelled_(std::move(cancelled)) {}

  // If no answer has told it yet, this fetches the object's first bytes, and keeps them for later reads.
  int64_t size() override;
  Extent read(int64_t offset, int64_t size) override { return read_ranges({{offset, size}})[0]; }
  std::vector<Extent> read_ranges(const std::vector<ByteRange>& ranges) override;
  void read_ranges_into(const std::vector<ByteRange>& ranges, uint8_t* to) override;
  void skim_ranges(const std::vector<ByteRange>& ranges, int64_t kept, uint8_t* to) override;
  void skim(int64_t offset, int64_t size, int64_t kept, uint8_t* to) override {
    skim_ranges({{offset, size}}, kept, to);
  }

 private:
  struct Version {
    int64_t size;
    std::string etag;
  };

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
  Extent start_;  // the first bytes, if `size` fetched them
};

class ObjectStorage : public Storage {
 public:
  explicit ObjectStorage(StoreSettings settings) : settings_(std::move(settings)) {}
  std::shared_ptr<Source> open(const std::string& url, std::optional<uint32_t> stamp,
                               const Cancelled& cancelled) override {
    return std::make_shared<Object>(settings_, url, stamp, cancelled);
  }
  int64_t transfer_bytes(const std::string&) const override { return settings_.transfer_bytes; }

 private:
  const StoreSettings settings_;
};

int64_t Object::size() {
  // It asks for more than the object may hold, and takes a buffer once the answer tells how much comes.
  struct Probe : Receiver {
    explicit Probe(Object& object_) : object(object_) {}
    std::string expected_etag() const override { return object.expected_etag(); }
    Destination accept(const Part& part, const Answer& answer) override {
      const int64_t size = std::clamp<int64_t>(answer.status == 206 ? answer.object_size : answer.content_length, 0,
                                               part.destination.size);
      object.accept({0, {size}}, answer);
      start.owner = object.settings_.pool.take(checked_extent(size));
      start.bytes = {start.owner->data(), size};
      return {size, size, start.owner->data()};
    }
    Object& object;
    Extent start;
  } probe(*this);

  std::unique_lock lock(mutex_);
  if (version_) return version_->size;
  lock.unlock();
  try {
    settings_.client->get(url_, {{0, {settings_.transfer_bytes}}}, probe, settings_.monitor, cancelled_);
  } catch (const PastTheEnd&) {  // no range of an empty object can be asked for
    settings_.client->get(url_, {{0, {}}}, probe, settings_.monitor, cancelled_);
  }
  lock.lock();
  start_ = std::move(probe.start);
  return version_->size;
}

std::vector<Extent> Object::read_ranges(const std::vector<ByteRange>& ranges) {
  const Extent start = checked_start(ranges);
  std::vector<Extent> extents;
  std::vector<Part> parts;
  for (const ByteRange& range : ranges) {
    if (start.owner && range.offset + range.size <= start.bytes.size) {
      extents.push_back(start.slice(range.offset, range.size));
      continue;
    }
    const Buffer buffer = settings_.pool.take(checked_extent(range.size));
    extents.push_back({{buffer->data(), range.size}, buffer});
    plan(range, range.size, buffer->data(), start.bytes, parts);
  }
  get(parts);
  return extents;
}

void Object::read_ranges_into(const std::vector<ByteRange>& ranges, uint8_t* to) {
  const Extent start = checked_start(ranges);
  std::vector<Part> parts;
  for (const ByteRange& range : ranges) {
    plan(range, range.size, to, start.bytes, parts);
    to += range.size;
  }
  get(parts);
}

void Object::skim_ranges(const std::vector<ByteRange>& ranges, int64_t kept, uint8_t* to) {
  const Extent start = checked_start(ranges);
  std::vector<Part> parts;
  for (const ByteRange& range : ranges) plan(range, &range == &ranges[0] ? kept : 0, to, start.bytes, parts);
  get(parts);
}

// Refuses ranges that are known to pass the end, and returns the first bytes that are at hand.
Extent Object::checked_start(const std::vector<ByteRange>& ranges) const {
  constexpr int64_t kLargestObject = int64_t{1} << 46;  // S3's limit is below it
  std::lock_guard lock(mutex_);
  for (const ByteRange& range : ranges) check_within(range, version_ ? version_->size : kLargestObject);
  return start_;
}

// Copies what `start` holds of a range, and adds the parts that fetch the rest.
void Object::plan(ByteRange range, int64_t kept, uint8_t* to, Bytes start, std::vector<Part>& parts) const {
  const int64_t held = std::clamp<int64_t>(start.size - range.offset, 0, range.size);
  if (held) std::copy_n(start.data + range.offset, std::min(held, kept), to);
  for (int64_t done = held; done < range.size; done += settings_.transfer_bytes) {
    const int64_t size = std::min(range.size - done, settings_.transfer_bytes);
    parts.push_back(
        {range.offset + done, {size, std::clamp<int64_t>(kept - done, 0, size), to + std::min(done, kept)}});
  }
}

void Object::get(const std::vector<Part>& parts) {
  if (!parts.empty()) settings_.client->get(url_, parts, *this, settings_.monitor, cancelled_);
}

// A weak ETag never satisfies If-Match. `accept` still compares it.
std::string Object::expected_etag() const {
  std::lock_guard lock(mutex_);
  return version_ && version_->etag.rfind("W/", 0) != 0 ? version_->etag : "";
}

Destination Object::accept(const Part& part, const Answer& answer) {
  const bool is_range = answer.status == 206;
  const int64_t size = is_range ? answer.object_size : answer.content_length;
  if (size < 0) fail<StorageError>("the store's answer does not tell its size. Check AWS_ENDPOINT_URL, and any proxy");
  if (stamp_ && *stamp_ != etag_stamp(answer.etag)) {
    fail(
        "it has changed since it was indexed: its ETag differs. Start again to index it anew. If storage.listings or "
        "DLIO_IMAGEPIPE_LISTINGS is set, first remove the saved listing in that folder");
  }
  {
    std::lock_guard lock(mutex_);
    if (!version_) version_ = {size, answer.etag};
    if (version_->size != size || version_->etag != answer.etag) fail_as_changed();
  }
  check_within({part.offset, part.destination.size}, size);
  const int64_t first = is_range ? answer.range_first : 0, last = is_range ? answer.range_last : size - 1;
  if (first != part.offset || last != part.offset + part.destination.size - 1) {
    fail<StorageError>(
        "the store sent other bytes than the range that was asked for. Check AWS_ENDPOINT_URL, and any proxy");
  }
  return part.destination;
}

}  // namespace

StorageFactory storage_factory(std::shared_ptr<Client> client) {
  return [client](Pool& pool, Monitor& monitor, int64_t transfer_bytes, bool) {
    return std::make_unique<ObjectStorage>(StoreSettings{client, pool, monitor, transfer_bytes});
  };
}

}  // namespace dlio::s3
