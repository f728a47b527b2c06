#include "weft/jit/cuda/runtime/executable.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <condition_variable>
#include <limits>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "weft/jit/cuda/generate.h"
#include "weft/jit/cuda/runtime/nvrtc.h"
#include "weft/jit/cuda/runtime/queue.h"
#include "weft/jit/runtime/reservation.h"

namespace weft::jit::cuda {
namespace {

/// Holds one of the machine's cores. The largest job that waits gets the next one, since it would end last.
class CoreClaim {
 public:
  explicit CoreClaim(size_t job_size) {
    std::unique_lock lock(mutex_);
    const auto own = waiting_.insert(job_size);
    changed_.wait(lock, [&] {
      return own == waiting_.begin() && taken_ < std::max(1U, std::thread::hardware_concurrency());
    });
    waiting_.erase(own);
    ++taken_;
    changed_.notify_all();
  }
  CoreClaim(const CoreClaim&) = delete;
  CoreClaim& operator=(const CoreClaim&) = delete;
  ~CoreClaim() {
    const std::scoped_lock lock(mutex_);
    --taken_;
    changed_.notify_all();
  }

 private:
  static inline std::mutex mutex_;
  static inline std::condition_variable changed_;
  static inline std::multiset<size_t, std::greater<>> waiting_;
  static inline unsigned taken_ = 0;
};

/// Runs `compile` beside the caller, at most one for each core.
std::shared_future<void> in_background(size_t source_size, std::function<void()> compile) {
  // A thread's objects are destroyed before any static one, so the process never ends under NVRTC's feet.
  thread_local struct Started {
    std::vector<std::shared_future<void>> all;
    ~Started() { std::ranges::for_each(all, &std::shared_future<void>::wait); }
  } started;
  std::erase_if(started.all, is_ready);
  return started.all.emplace_back(std::async(std::launch::async, [source_size, compile = std::move(compile)] {
    const CoreClaim core(source_size);
    compile();
  }));
}

/// A launch's arguments as the kernel takes them.
struct PackedArguments {
  std::vector<int64_t> words;
  /// Where each argument starts in `words`.
  std::vector<size_t> starts;
  std::vector<TensorMap> maps;
  /// Whether it may start before the previous kernel ends, and the multiprocessors that it leaves free.
  bool early = false;
  int reserved = 0;
};

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const ir::Kernel& kernel, const Target& target, Context context, int multiprocessors)
      : parameters_(kernel.parameters),
        program_(generate(kernel, target)),
        can_start_early_(target.features.dependent_launch) {
    compiled_ = in_background(program_.source.size(), [=, this, dump = Dump(kernel)] {
      cubin_ = compile_program(program_, target, dump);
      load(context, multiprocessors);
    });
  }

  ~CudaExecutable() override { compiled_.wait(); }

  [[nodiscard]] KernelResources resources() const override {
    compiled_.get();
    return resources_;
  }
  [[nodiscard]] std::vector<Remark> remarks() const override {
    compiled_.get();
    return remarks_of(program_, cubin_);
  }
  [[nodiscard]] Code code() const override {
    compiled_.get();
    return {program_.source, cubin_.to_bytes()};
  }

  void launch(std::span<const Argument> arguments, int64_t bound, Queue& queue) const override {
    if (!program_.persistent && bound > std::numeric_limits<int32_t>::max()) {
      throw ResourceError(absl::StrCat(program_.entry, ": ", bound, " instances need a persistent schedule"));
    }
    auto& cuda_queue = static_cast<CudaQueue&>(queue);
    const bool direct = cuda_queue.is_direct() && loaded_;
    StreamHandle stream = cuda_queue.enter();
    thread_local PackedArguments packed;
    pack(arguments, packed);
    packed.early = can_start_early_ && cuda_queue.overlaps_launches();
    packed.reserved = Reservation::multiprocessors();
    if (direct) return submit(packed, bound, stream);
    cuda_queue.defer([this, copy = packed, bound](StreamHandle later) mutable { submit(copy, bound, later); },
                     compiled_);
  }

 private:
  void load(Context context, int multiprocessors) {
    Module module = nullptr;
    driver().set_context(context);
    driver().load_module(&module, cubin_.image.data());
    driver().find_function(&function_, module, program_.entry.c_str());
    driver().set_function_attribute(function_, kMaxDynamicSharedMemory, program_.shared_bytes);
    int resident = 0;
    driver().resident_blocks(&resident, function_, program_.threads, program_.shared_bytes);
    resident_blocks_ = std::max(resident, 1);
    multiprocessors_ = multiprocessors;
    resources_ = resources_of(program_, cubin_);
    loaded_ = true;
  }

  void pack(std::span<const Argument> arguments, PackedArguments& packed) const {
    auto& [words, starts, maps, early, reserved] = packed;
    words.clear();
    starts.clear();
    for (size_t i = 0; i < arguments.size(); ++i) {
      const auto& [data, sizes, strides, scalar] = arguments[i];
      starts.push_back(words.size());
      words.push_back(parameters_[i].kind == ir::Parameter::Kind::scalar ? scalar
                                                                         : reinterpret_cast<int64_t>(data));
      words.insert(words.end(), sizes.begin(), sizes.end());
      words.insert(words.end(), strides.begin(), strides.end());
    }
    // A view of rank 0 is declared with room for one size and one stride.
    words.resize(words.size() + 2);
    maps.resize(program_.tensor_maps.size());
    for (size_t i = 0; i < maps.size(); ++i) {
      const TensorMapPlan& plan = program_.tensor_maps[i];
      plan.encode(arguments[plan.parameter], maps[i]);
    }
  }

  [[nodiscard]] int64_t persistent_blocks(int reserved) const {
    // A cluster lies within one of up to eight groups of multiprocessors, each of which may be left with an
    // odd one.
    if (reserved > 0 && program_.cluster_blocks > 1) reserved += 8;
    return resident_blocks_ * std::max(multiprocessors_ - reserved, multiprocessors_ / 2);
  }

  void submit(PackedArguments& packed, int64_t bound, StreamHandle stream) const {
    thread_local std::vector<void*> pointers;
    pointers.clear();
    for (const size_t start : packed.starts) pointers.push_back(&packed.words[start]);
    for (TensorMap& map : packed.maps) pointers.push_back(&map);
    const auto blocks = static_cast<unsigned>(
        round_up(program_.persistent ? std::min(bound, persistent_blocks(packed.reserved)) : bound,
                 program_.cluster_blocks));
    static constexpr LaunchAttribute kEarly{kProgrammaticStreamSerialization, {1}};
    const LaunchConfig config{
        .grid = {blocks, 1, 1},
        .block = {static_cast<unsigned>(program_.threads), 1, 1},
        .shared_bytes = static_cast<unsigned>(program_.shared_bytes),
        .stream = stream,
        .attributes = &kEarly,
        .attribute_count = packed.early && blocks <= kMostBlocksForDependentLaunch ? 1U : 0U};
    driver().launch(&config, function_, pointers.data(), nullptr);
  }

  std::vector<ir::Parameter> parameters_;
  Program program_;
  bool can_start_early_;
  Cubin cubin_;
  Function function_ = nullptr;
  /// On each multiprocessor.
  int64_t resident_blocks_ = 0;
  int multiprocessors_ = 0;
  KernelResources resources_;
  std::atomic<bool> loaded_ = false;
  std::shared_future<void> compiled_;
};

}  // namespace

std::unique_ptr<Executable> load_executable(const ir::Kernel& kernel, const Target& target, Context context,
                                            int multiprocessors) {
  return std::make_unique<CudaExecutable>(kernel, target, context, multiprocessors);
}

}  // namespace weft::jit::cuda
