#pragma once

#include <cstdint>
#include <map>
#include <optional>

namespace dlio {

// Samples found unreadable, as merged ranges, so that a lost file of many samples is stepped over at once.
class DamagedIds {
 public:
  void add(int64_t id) {
    if (first_sound_from(id) != id) return;
    int64_t end = id + 1;
    if (const auto after = ends_.find(end); after != ends_.end()) {
      end = after->second;
      ends_.erase(after);
    }
    const auto before = ends_.lower_bound(id);
    const bool joins = before != ends_.begin() && std::prev(before)->second == id;
    (joins ? std::prev(before)->second : ends_[id]) = end;
  }

  // The next id that may be readable, going round from the last to the first.
  std::optional<int64_t> next_sound(int64_t id, int64_t count) const {
    for (int64_t start : {id, int64_t{0}}) {
      if (const int64_t sound = first_sound_from(start); sound < count) return sound;
    }
    return std::nullopt;
  }

 private:
  int64_t first_sound_from(int64_t id) const {
    const auto after = ends_.upper_bound(id);
    return after == ends_.begin() ? id : std::max(id, std::prev(after)->second);
  }

  std::map<int64_t, int64_t> ends_;  // the end of each range, by its start
};

}  // namespace dlio
