#pragma once

#include <algorithm>
#include <list>
#include <mutex>

#include "engine/codecs/gzip.h"

namespace dlio {

// Keeps the last few files of many samples open, so that each is opened once and not for every span.
class OpenFiles {
 public:
  template <class Opener>
  std::shared_ptr<Source> open(const std::string& path, const Opener& opener) {
    const std::shared_ptr<File> file = entry(path);
    std::lock_guard opening(file->mutex);
    if (!file->source) file->source = opener();
    return file->source;
  }

  // `source` is the gzip file at this path.
  std::shared_ptr<Source> inflated(const std::string& path, std::shared_ptr<Source> source, int64_t size, Pool& pool) {
    const std::shared_ptr<File> file = entry(path);
    std::lock_guard opening(file->mutex);
    if (!file->inflated) file->inflated = std::make_shared<GzipSource>(std::move(source), size, pool);
    return file->inflated;
  }

  void clear() {
    std::lock_guard lock(mutex_);
    files_.clear();
  }

 private:
  static constexpr size_t kMostFiles = 16;

  struct File {
    std::string path;
    std::mutex mutex;
    std::shared_ptr<Source> source, inflated;
  };

  std::shared_ptr<File> entry(const std::string& path) {
    std::lock_guard lock(mutex_);
    const auto found = std::find_if(files_.begin(), files_.end(), [&](const auto& file) { return file->path == path; });
    if (found == files_.end()) {
      files_.emplace_front(std::make_shared<File>())->path = path;
      if (files_.size() > kMostFiles) files_.pop_back();
    } else {
      files_.splice(files_.begin(), files_, found);
    }
    return files_.front();
  }

  std::mutex mutex_;
  std::list<std::shared_ptr<File>> files_;
};

}  // namespace dlio
