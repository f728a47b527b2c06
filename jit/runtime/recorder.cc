#include "weft/jit/runtime/recorder.h"

#include <map>
#include <mutex>
#include <utility>

#include "weft/jit/launch.h"
#include "weft/jit/runtime/launch_log.h"
#include "weft/jit/runtime/stream.h"

namespace weft::jit {
namespace {

constexpr int64_t kBytesInTile = 8192;

void fill_bytes(const dsl::Out& out, const dsl::Scalar& byte) {
  for (const dsl::Scalar first : dsl::tiles(out.size(0), kBytesInTile))
    out.store({first}, byte.broadcast({kBytesInTile}));
}

void copy_bytes(const dsl::In& in, const dsl::Out& out) {
  for (const dsl::Scalar first : dsl::tiles(out.size(0), kBytesInTile))
    out.store({first}, in.load({first}, {kBytesInTile}));
}

Tensor byte_view(void* data, size_t bytes, Device device, const std::shared_ptr<void>& owner = {}) {
  return Tensor::wrap(data, {static_cast<int64_t>(bytes)}, {}, u8, device, owner);
}

}  // namespace

struct Recorder::Pool {
  struct Block {
    std::shared_ptr<void> memory;
    size_t bytes;
  };

  [[nodiscard]] bool holds(const void* address) const {
    const auto next = blocks.upper_bound(address);
    if (next == blocks.begin()) return false;
    const auto& [start, block] = *std::prev(next);
    return std::less<const void*>()(address, static_cast<const std::byte*>(start) + block.bytes);
  }

  std::map<const void*, Block> blocks;
  /// Any thread may drop a tensor.
  std::mutex mutex;
  std::multimap<size_t, void*> idle;
};

Recorder::Recorder(Device device, Queue& target)
    : device_(device), target_(&target), pool_(std::make_shared<Pool>()) {
  if (of(target) != nullptr) refuse("another graph");
}

void Recorder::refuse(const std::string& work) { throw DeviceError(work + " cannot be recorded in a graph"); }

std::shared_ptr<void> Recorder::allocate(size_t bytes) {
  const std::scoped_lock lock(pool_->mutex);
  bytes = std::max(bytes, CachingAllocator::kAlignment);
  auto fit = pool_->idle.lower_bound(bytes);
  if (fit == pool_->idle.end() || fit->first > 2 * bytes) {
    const std::shared_ptr<void> memory = device_.runtime().allocator().allocate(bytes, *target_);
    pool_->blocks[memory.get()] = {memory, bytes};
    fit = pool_->idle.emplace(bytes, memory.get());
  }
  const auto taken = pool_->idle.extract(fit);
  return {taken.mapped(), [pool = pool_, size = taken.key()](void* block) {
            const std::scoped_lock freeing(pool->mutex);
            // The block freed last is the likeliest to be in a cache, so it goes first.
            pool->idle.emplace_hint(pool->idle.lower_bound(size), size, block);
          }};
}

void Recorder::upload(void* to, const void* from, size_t bytes) {
  const std::shared_ptr<void> constant = device_.runtime().allocator().allocate(bytes, *target_);
  target_->upload(constant.get(), from, bytes);
  launch(copy_bytes, byte_view(constant.get(), bytes, device_, constant), byte_view(to, bytes, device_));
}

void Recorder::fill(void* to, uint8_t byte, size_t bytes) {
  launch(fill_bytes, byte_view(to, bytes, device_), int{byte});
}

void Recorder::keep_alive(const Tensor& tensor) {
  if (!pool_->holds(tensor.data())) tensors_.push_back(tensor);
}

std::span<const int64_t> Recorder::keep(std::span<const int64_t> numbers) {
  return numbers_.emplace_back(numbers.begin(), numbers.end());
}

void Recorder::add(const CompiledKernel& kernel, std::span<const Argument> arguments, int64_t bound,
                   std::span<const Call::Slot> slots, std::string shapes) {
  if (kernel.has_messages) refuse(kernel.name + ", which has a print or a check,");
  Launch& added = launches_.emplace_back(Launch{&kernel, {}, bound, std::move(shapes)});
  for (const auto& [data, sizes, strides, scalar] : arguments)
    added.arguments.push_back({data, keep(sizes), keep(strides), scalar});
  for (const Call::Slot& slot : slots) {
    if (slot.tensor != nullptr) keep_alive(*slot.tensor);
    for (const Tensor& member : slot.list) keep_alive(member);
  }
}

void Recorder::finish() {
  captured_ = device_.runtime().capture([this](Queue& queue) {
    for (const Launch& next : launches_) next.kernel->executable->launch(next.arguments, next.bound, queue);
  });
}

void Recorder::replay() const {
  if (of(Stream::current(device_).queue()) != nullptr) refuse("another graph");
  if (!LaunchLog::is_any_open()) return captured_(*target_);
  for (const auto& [kernel, arguments, bound, shapes] : launches_)
    kernel->launch_and_log(arguments, bound, device_, *target_, shapes);
}

}  // namespace weft::jit
