#include "engine/codecs/jpeg_scan.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "engine/memory.h"

namespace dlio {
namespace {

// The scan is read in rounds, each small enough for its steps to stay in the second-level cache.
constexpr int64_t kRoundBits = kLanes * 8 * 6000;
constexpr int64_t kLeastStretchBits = 8 * 256;
constexpr size_t kMaxStretches = 1024;  // of a round; restart intervals can be tiny
// A lane runs this far into the next stretch. By then the lane that started there is nearly always in step.
constexpr int64_t kOverlapBits = 8 * 192;
constexpr int kMaxBridgeSteps = kMaxMcuSteps + kStepsAtOnce;
constexpr int64_t kDataSlack = (kMaxBridgeSteps * HuffmanMachine::kMaxStepBits + kOverlapBits) / 8 + kKernelSlack;

// A step takes at least a bit. No lane idles while a stretch waits, so each takes at most its share and one stretch.
constexpr int64_t kMaxStretchSteps = kRoundBits / kLanes + kOverlapBits + 2 * kStepsAtOnce;
static_assert(2 * kMaxStretchSteps + kMaxStretches * 2 * kStepsAtOnce / kLanes + kOverlapBits < kLaneSteps);

// A part of one restart interval.
struct Stretch {
  size_t interval;
  uint32_t start, stop;  // bit positions: its lane runs past `stop`, and then sets that to where it is
  // The first step only says that an MCU is taken to end there.
  const HuffmanStep *begin = nullptr, *end = nullptr;
};

struct Workspace {
  HuffmanMachine machine;
  Scratch data, steps, block_ends;
  std::array<HuffmanStep, 1 + kMaxBridgeSteps + kKernelSlack / sizeof(HuffmanStep)> bridge;
  std::vector<Stretch> stretches;
};

class ScanReader {
 public:
  ScanReader(const JpegHeader& header, JpegPixels* pixels, Workspace& space)
      : header_(header), pixels_(pixels), space_(space), machine_(space.machine) {}

  // Drops the zero after each FF, and the restart markers, so that bits can be read without looking for either.
  bool unstuff() {
    uint8_t *const start = space_.data.reserve(header_.scan.size + kDataSlack), *to = start;
    const size_t intervals = ceil_div(mcu_count_, interval_mcus_);
    data_ = start;
    for (const uint8_t* from = header_.scan.data;; from += 2) {
      kernels_.unstuff(from, header_.scan.end(), to);
      const int restart = kFirstRestart + interval_ends_.size() % 8;
      const int expected = interval_ends_.size() + 1 < intervals ? restart : kEndOfImage;
      if (header_.scan.end() - from < 2 || from[1] != expected) return false;
      interval_ends_.push_back(8 * (to - start));
      if (expected == kEndOfImage) break;
    }
    std::fill_n(to, kDataSlack, 0);
    return true;
  }

  void read() {
    space_.machine.build(header_);
    steps_ = reinterpret_cast<HuffmanStep*>(space_.steps.reserve(kLanes * kLaneSteps * sizeof(HuffmanStep)));
    block_ends_ = reinterpret_cast<uint32_t*>(space_.block_ends.reserve(kLaneSteps * sizeof(uint32_t)));
    while (mcu_ < mcu_count_) {
      plan_round();
      run_lanes();
      for (const Stretch& stretch : space_.stretches) join(stretch);
    }
  }

 private:
  HuffmanStep mcu_end() const { return {((blocks_ - 1) * kBlockStates + kBlockEnded) << HuffmanStep::kState, 0}; }
  bool ends_mcu(HuffmanStep step) const { return (step.state() & ~(kInLongCode | 63)) == mcu_end().state(); }

  void plan_round() {
    origin_ = position_ / 8 * 8;
    const int64_t left = interval_ends_.back() - position_;
    const int64_t bits = ceil_div(left, left / kRoundBits + 1), round_end = position_ + bits;
    const int64_t longest = std::max(ceil_div(bits, kLanes), kLeastStretchBits);
    space_.stretches.clear();
    for (auto [interval, start] = std::pair(interval_, position_); space_.stretches.size() < kMaxStretches;) {
      const int64_t interval_end = interval_ends_[interval], end = std::min({start + longest, interval_end, round_end});
      const int64_t stop = end == interval_end ? end : end + kOverlapBits;
      space_.stretches.push_back({interval, uint32_t(start - origin_), uint32_t(stop - origin_)});
      if ((start = end) == round_end) break;
      interval += end == interval_end;
    }
  }

  void run_lanes() {
    std::array<uint32_t, kLanes> positions{};
    std::array<Stretch*, kLanes> running{};
    auto waiting = space_.stretches.begin();
    for (HuffmanStep* to = steps_ + 1;; to += kStepsAtOnce) {
      bool busy = false;
      for (int lane = 0; lane < kLanes; ++lane) {
        Stretch*& stretch = running[lane];
        HuffmanStep* last = to + lane * kLaneSteps - 1;
        if (stretch) {
          const uint32_t before_last = positions[lane] - last->bits();
          if (before_last <= stretch->stop) {
            busy = true;
            continue;
          }
          stretch->stop = before_last;
          stretch->end = last;
        }
        stretch = waiting == space_.stretches.end() ? nullptr : &*waiting++;
        *last = mcu_end();
        positions[lane] = stretch ? stretch->start : 0;  // an idle lane must stay within the data
        if (stretch) stretch->begin = last;
        busy |= stretch != nullptr;
      }
      if (!busy) return;
      kernels_.step_lanes(machine_, data_ + origin_ / 8, positions.data(), to);
    }
  }

  // Takes the stretch's steps from the first MCU at which its lane was in step. Up to there, one lane reads on alone.
  void join(const Stretch& stretch) {
    const HuffmanStep* step = stretch.begin;
    const int64_t stop = origin_ + stretch.stop;
    for (int64_t position = origin_ + stretch.start; interval_ == stretch.interval && position_ < stop;) {
      while (position < position_) position += (++step)->bits();
      if (position == position_ && ends_mcu(*step)) {
        take_mcus(step, stretch.end, stop);
        if (interval_ == stretch.interval && stop > interval_ends_[interval_]) fail_short_scan();
        return;
      }
      bridge();
    }
  }

  // Reads at least one MCU.
  void bridge() {
    HuffmanStep *const first = space_.bridge.data(), *next = first + 1;
    *first = mcu_end();
    uint32_t position = position_ - origin_;
    for (const int64_t mcu = mcu_; mcu_ == mcu;) {
      kernels_.step_lane(machine_, data_ + origin_ / 8, &position, next);
      take_mcus(first, next += kStepsAtOnce, origin_ + position);
    }
  }

  // Takes the whole MCUs among the steps, up to the interval's end. The first step ends the MCU before the current one.
  void take_mcus(const HuffmanStep* steps, const HuffmanStep* end, int64_t end_position) {
    const int64_t interval_end = std::min<int64_t>((interval_ + 1) * interval_mcus_, mcu_count_);
    const int64_t whole_blocks = kernels_.find_block_ends(steps, end - steps, block_ends_) - 1;
    const int64_t mcus = std::min(whole_blocks / blocks_, interval_end - mcu_);
    uint32_t flags = 0;
    for (int64_t i = 1; i <= mcus * blocks_; ++i) flags |= steps[block_ends_[i]].state();
    for (const HuffmanStep* last = steps + block_ends_[mcus * blocks_]; --end != last;) end_position -= end->bits();
    position_ = end_position;
    if ((flags & kInvalidCode) == kInvalidCode || position_ > interval_ends_[interval_]) fail_short_scan();
    if (pixels_) keep_crop(steps, mcu_, mcu_ + mcus);
    if ((mcu_ += mcus) < interval_end) return;
    position_ = interval_ends_[interval_++];
    last_dc_ = {};
  }

  void keep_crop(const HuffmanStep* steps, int64_t mcu, int64_t end) {
    const Box& crop = pixels_->mcus();
    const int64_t columns = header_.mcu_columns();
    end = std::min(end, (crop.top + crop.height - 1) * columns + crop.left + crop.width);
    for (const uint32_t* ends = block_ends_; mcu < end;) {
      const int64_t row_start = std::max(mcu / columns, crop.top) * columns + crop.left;
      const bool kept = mcu >= row_start && mcu < row_start + crop.width;
      const int64_t run_end = kept              ? std::min(row_start + crop.width, mcu + pixels_->room())
                              : mcu < row_start ? row_start
                                                : row_start + columns;
      const int count = std::min(run_end, end) - mcu;
      if (kept) {
        kernels_.scatter(steps, ends, count, blocks_, pixels_->next_mcu());
        add_up_kept_dc(pixels_->next_mcu(), count);
        pixels_->add(count);
      } else {
        add_up_skipped_dc(steps, ends, count);
      }
      mcu += count;
      ends += count * blocks_;
    }
  }

  // A DC coefficient is stored as its difference from the one before, of the same component.
  void add_up_kept_dc(int16_t* coefficients, int mcus) {
    for (int component = 0, first = 0; component < header_.component_count; ++component) {
      const int end = component + header_.luma_blocks();
      int16_t dc = last_dc_[component];
      for (int mcu = 0; mcu < mcus; ++mcu) {
        for (int block = first; block < end; ++block) dc = coefficients[block * kBatchBlockStride + mcu] += dc;
      }
      last_dc_[component] = dc;
      first = end;
    }
  }

  void add_up_skipped_dc(const HuffmanStep* steps, const uint32_t* ends, int mcus) {
    for (int block = 0; block < blocks_; ++block) {
      uint32_t sum = 0;
      for (int i = block; i < mcus * blocks_; i += blocks_) {
        const HuffmanStep* step = steps + ends[i] + 1;
        if (__builtin_expect(step->state() & kInLongCode, 0)) ++step;
        sum += step->last_value();
      }
      last_dc_[header_.component_of(block)] += sum;
    }
  }

  const JpegKernels& kernels_ = jpeg_kernels();
  const JpegHeader& header_;
  JpegPixels* const pixels_;
  Workspace& space_;
  const HuffmanMachine& machine_;
  const int blocks_ = header_.mcu_blocks();
  const int64_t mcu_count_ = header_.mcu_rows() * header_.mcu_columns();
  const int64_t interval_mcus_ = header_.restart_interval ? header_.restart_interval : mcu_count_;

  const uint8_t* data_ = nullptr;
  std::vector<int64_t> interval_ends_;  // in bits of `data_`
  HuffmanStep* steps_ = nullptr;
  uint32_t* block_ends_ = nullptr;
  int64_t origin_ = 0;  // the bit that this round's positions count from

  // The next MCU, and the interval and the bit at which it starts.
  int64_t mcu_ = 0;
  size_t interval_ = 0;
  int64_t position_ = 0;
  std::array<int16_t, 3> last_dc_{};
};

}  // namespace

bool read_scan(const JpegHeader& header, JpegPixels* pixels) {
  thread_local const auto space = std::make_unique<Workspace>();
  ScanReader reader(header, pixels, *space);
  if (!reader.unstuff()) return false;
  reader.read();
  return true;
}

}  // namespace dlio
