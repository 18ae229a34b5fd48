// Drives the whole engine from many threads, for the thread sanitizer, and checks all that it delivers.
// Usage: stress FOLDER SUFFIX ROUTE FIRST_SEED ROUNDS, on a dataset that tests/native/datasets.py wrote:
// every byte of a sample is the low byte of its id, and one file is damaged.
#include <algorithm>
#include <fstream>
#include <map>
#include <random>

#include "engine/pipeline.h"
#include "fuzz/fuzz.h"

namespace dlio::fuzz {
namespace {

constexpr int64_t kDamagedFile = 3;

std::vector<int64_t> read_words(const std::string& path) {
  std::ifstream file(path);
  std::vector<int64_t> words;
  for (int64_t word; file >> word;) words.push_back(word);
  return words;
}

struct Dataset {
  Dataset(const std::string& folder, const std::string& suffix, const std::string& route)
      : first_ids(read_words(folder + "/first_ids")),
        starts(read_words(folder + "/starts")),
        words(read_words(folder + "/words")) {
    const std::map<std::string, ReadOptions::Parser> parsers{
        {"image", ReadOptions::kImage},         {"npy", ReadOptions::kNpy},         {"npz", ReadOptions::kNpz},
        {"described", ReadOptions::kDescribed}, {"library", ReadOptions::kLibrary}, {"indexed", ReadOptions::kLibrary}};
    parser = parsers.at(route);
    catalog.root = folder;
    catalog.prefix = "part";
    catalog.suffix = suffix;
    catalog.file_count = first_ids.size() - 1;
    catalog.layout_starts = view(starts);
    catalog.layout_words = view(words);
    if (route == "indexed") catalog.first_ids = view(first_ids);
  }

  bool is_damaged(int64_t id) const { return id >= first_ids[kDamagedFile] && id < first_ids[kDamagedFile + 1]; }

  const std::vector<int64_t> first_ids, starts, words;
  ReadOptions::Parser parser;
  Catalog catalog;
};

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}
  int64_t below(int64_t count) { return engine_() % count; }

 private:
  std::mt19937_64 engine_;
};

Options random_options(const Dataset& dataset, Dice& dice) {
  Options options;
  PlanOptions& plan = options.plan;
  plan.batch_size = 1 + dice.below(7);
  plan.shards = 1 + dice.below(3);
  plan.steps = ceil_div(dataset.catalog.sample_count(), plan.batch_size * plan.shards);
  plan.seed = dice.below(1000);
  plan.sequential = dice.below(2);
  plan.shuffle_samples = dice.below(4);
  plan.window_samples = dice.below(20);
  options.read.parser = dataset.parser;
  options.read.key = "x";
  options.read.encoded = true;
  options.read.decode = !dataset.catalog.has_layouts() || dice.below(5);  // else the damage would go unnoticed
  options.read.handed_bytes = options.read.head_bytes = 32;
  if (options.read.decode && dice.below(2)) {
    options.renderer.transforms = {{Transform::kResize, {5, 7}, {}}, {Transform::kRandomFlip, {}, {0.5}}};
    options.renderer.channels_first = dice.below(2);
  }
  options.skip_damaged = dice.below(4);
  options.trace = dice.below(2);
  options.transfer_bytes = dice.below(2) ? 100 : 1 << 20;
  options.read_threads = 1 + dice.below(4);
  options.decode_threads = 1 + dice.below(3);
  options.steps_per_call = 1 + dice.below(2);
  options.prefetch = 1 + dice.below(3);
  return options;
}

// As dlio_imagepipe/loaders/native/assist.py does.
void answer_requests(const Dataset& dataset, Context& context) {
  while (const std::optional<int64_t> round = context.requests.round()) {
    const std::optional<Request> request = context.requests.pop(round);
    if (!request || !request->is_wanted()) continue;
    const auto [file, first, count] = request->span;
    if (file == kDamagedFile) {
      request->give_error(std::make_exception_ptr(DataError("it is damaged")));
    } else if (request->wants_layout) {
      request->give_layout({dataset.words.begin() + dataset.starts[file], dataset.words.end()}, {});
    } else {
      Loaded loaded;
      for (int64_t i = 0; i < count; ++i) {
        const std::vector<uint8_t> pixels(8 * 8 * 3, dataset.first_ids[file] + first + i);
        loaded.add_copy({Array::dense(pixels.data(), kUint8, {8, 8, 3})}, std::nullopt, *context.staging);
      }
      request->give_samples(std::move(loaded));
    }
  }
}

std::vector<int64_t> planned_ids(const Context& context, uint32_t epoch, int64_t shard) {
  std::vector<int64_t> ids;
  Plan plan(context.catalog, context.options.plan, epoch, shard, 0);
  while (const std::optional<Window> window = plan.next()) {
    std::vector<int64_t> stored;
    for (const auto [file, first, count] : window->spans) {
      for (int64_t i = 0; i < count; ++i) stored.push_back(context.catalog.first_id(file) + first + i);
    }
    for (int64_t i = 0; i < window->size; ++i) ids.push_back(stored[window->order.empty() ? i : window->order[i]]);
  }
  return ids;
}

void check_pixels(const Batch& batch) {
  const int64_t size = byte_count(batch.sample_shape, batch.dtype.size);
  for (int64_t i = 0; i < batch.size; ++i) {
    const uint8_t* pixels = batch.data->data() + i * size;
    expect(std::count(pixels, pixels + size, uint8_t(batch.ids()[i])) == size, "a slot holds the sample of its id");
  }
}

// One pipeline's life, with its consumers, helpers and observer.
class Round {
 public:
  Round(const Dataset& dataset, Dice& dice)
      : dataset_(dataset), pipeline_(std::make_shared<Pipeline>(dataset.catalog, random_options(dataset, dice))) {}

  int64_t run(Dice& dice) {
    std::vector<std::thread> consumers, others;
    for (int i = 0; i < 2; ++i) others.emplace_back([&] { answer_requests(dataset_, pipeline_->context()); });
    others.emplace_back([&] { drop_batches(); });
    for (int64_t shard = 0; shard < options().plan.shards; ++shard) {
      consumers.emplace_back([this, shard, seed = dice.below(1 << 30)] { consume(shard, Dice(seed)); });
    }
    for (int64_t looks = dice.below(20); looks > 0; --looks) observe();
    if (dice.below(4) == 0) close();
    for (std::thread& consumer : consumers) consumer.join();
    close();
    finished_.close();
    for (std::thread& other : others) other.join();
    pipeline_.reset();
    return checked_;
  }

 private:
  const Options& options() const { return pipeline_->context().options; }

  void close() {
    closing_ = true;
    expect(pipeline_->close(), "all threads end");
  }

  void observe() {
    pipeline_->cpu_seconds();
    pipeline_->context().monitor.oldest_activity();
    pipeline_->context().monitor.take();
    std::this_thread::sleep_for(std::chrono::microseconds(300));
  }

  // A batch is checked late and on another thread, when its buffer would have been reused if that could happen.
  void drop_batches() {
    while (const std::optional<Batch> batch = finished_.pop()) {
      check_pixels(*batch);
      checked_ += batch->size;
    }
  }

  void consume(int64_t shard, Dice dice) {
    const auto cursor = ShardCursor::create(pipeline_, shard);
    for (uint32_t epoch = 0; epoch < 3; ++epoch) {
      const int64_t steps = options().steps(), start = dice.below(2) ? 0 : dice.below(steps);
      const int64_t end = dice.below(3) ? steps : start + dice.below(steps - start);
      try {
        const bool fed = dice.below(2);  // as by TensorFlow, which abandons a stream without closing it
        const auto stream =
            fed ? ShardCursor::find(cursor->handle())->stream_at(epoch, start) : pipeline_->open(epoch, shard, start);
        take_batches(*stream, planned_ids(pipeline_->context(), epoch, shard), start, end);
        if (!fed) stream->close();
      } catch (const DataError& error) {
        const bool named = std::string(error.what()).find(dataset_.catalog.path(kDamagedFile)) == 0;
        expect(named && !options().skip_damaged, error.what());
      } catch (const std::runtime_error& error) {
        expect(closing_, error.what());
      }
    }
  }

  void take_batches(Stream& stream, const std::vector<int64_t>& planned, int64_t start, int64_t end) {
    const int64_t batch_size = options().batch_size();
    for (int64_t step = start; step < end; ++step) {
      stream.ready();
      expect(step % 2 || stream.wait(std::chrono::seconds(60)) != Stream::State::kFilling, "a batch comes");
      std::optional<Batch> batch = stream.take();
      if (!batch) return expect(closing_, "only closing cuts an epoch short");
      expect(batch->size == std::min<int64_t>(batch_size, planned.size() - step * batch_size), "a batch is full");
      for (int64_t i = 0; i < batch->size; ++i) {
        const int64_t id = planned[step * batch_size + i];
        const int64_t due = dataset_.is_damaged(id) ? dataset_.first_ids[kDamagedFile + 1] : id;
        expect(batch->ids()[i] == due && (due == id || options().skip_damaged), "ids follow the plan");
      }
      if (options().read.decode) finished_.push(std::move(*batch));
    }
  }

  const Dataset& dataset_;
  std::shared_ptr<Pipeline> pipeline_;
  std::atomic<bool> closing_{false};
  Queue<Batch> finished_;
  int64_t checked_ = 0;
};

}  // namespace
}  // namespace dlio::fuzz

// An exception's references are counted inside libstdc++, where the sanitizer cannot see that the last one frees it.
extern "C" const char* __tsan_default_suppressions() {
  return "race:std::runtime_error::~runtime_error\nrace:exception_ptr::_M_release\nrace:_Unwind_DeleteException\n";
}

int main(int count, char** arguments) {
  using namespace dlio::fuzz;
  expect(count == 6, "the arguments are FOLDER SUFFIX ROUTE FIRST_SEED ROUNDS");
  const Dataset dataset(arguments[1], arguments[2], arguments[3]);
  const int64_t first_seed = std::stoll(arguments[4]), rounds = std::stoll(arguments[5]);
  int64_t checked = 0;
  for (int64_t seed = first_seed; seed < first_seed + rounds; ++seed) {
    Dice dice(seed);
    checked += Round(dataset, dice).run(dice);
  }
  std::printf("%lld samples checked\n", static_cast<long long>(checked));
}
