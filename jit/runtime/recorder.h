// The queue behind a Graph. It keeps the launches that it is given, and turns fills and uploads into launches
// too, so a recording is a plain list of kernels on every back end.
//
// Tensors that are made during the recording take their memory from a pool. Its blocks are reused within the
// recording as usual, but never return to the device's allocator, since each replay writes them again.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <typeinfo>
#include <vector>

#include "weft/jit/runtime/kernel_table.h"

namespace weft::jit {

class Recorder final : public Queue {
 public:
  /// Replays go to `target`.
  Recorder(Device device, Queue& target);

  /// Null if `queue` runs its work.
  static Recorder* of(Queue& queue) {
    return typeid(queue) == typeid(Recorder) ? static_cast<Recorder*>(&queue) : nullptr;
  }

  std::shared_ptr<void> allocate(size_t bytes);
  /// `slots` has the tensors behind `arguments`, and `shapes` describes them for a profile.
  void add(const CompiledKernel& kernel, std::span<const Argument> arguments, int64_t bound,
           std::span<const Call::Slot> slots, std::string shapes);
  /// Call it after the last launch.
  void finish();
  void replay() const;

  void upload(void* to, const void* from, size_t bytes) override;
  void fill(void* to, uint8_t byte, size_t bytes) override;
  void download(void* /*to*/, const void* /*from*/, size_t /*bytes*/) override {
    refuse("a copy to the host");
  }
  void synchronize() override { refuse("a wait for the device"); }
  void wait_for(Queue& /*other*/) override { refuse("a wait for another stream"); }
  std::function<void(Queue&)> mark() override { refuse("a wait by another stream"); }
  void* native_handle() override { refuse("work on the native stream"); }
  std::function<Interval()> time(const std::function<void()>& /*work*/) override {
    refuse("timing or tuning a kernel");
  }

  [[noreturn]] static void refuse(const std::string& work);

 private:
  struct Pool;
  struct Launch {
    const CompiledKernel* kernel;
    std::vector<Argument> arguments;
    int64_t bound;
    std::string shapes;
  };

  void keep_alive(const Tensor& tensor);
  std::span<const int64_t> keep(std::span<const int64_t> numbers);

  Device device_;
  Queue* target_;
  std::shared_ptr<Pool> pool_;
  std::vector<Launch> launches_;
  /// The sizes and strides that the launches' arguments point to.
  std::deque<Shape> numbers_;
  /// Those that the launches use, and that lie outside the pool.
  std::vector<Tensor> tensors_;
  Runtime::Launches captured_;
};

}  // namespace weft::jit
