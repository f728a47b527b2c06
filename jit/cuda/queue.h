#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <future>
#include <mutex>

#include "weft/jit/cuda/driver.h"
#include "weft/jit/runtime/runtime.h"

namespace weft::jit::cuda {

/// A CUDA stream, with a backlog on the host for work that stands behind a kernel which is still being
/// compiled. The host runs on meanwhile and meets further new kernels, so that a program's first step
/// compiles on all cores.
class CudaQueue final : public Queue {
 public:
  using Work = std::function<void(StreamHandle)>;

  explicit CudaQueue(Context context);

  /// Submits what is ready. If that empties the backlog, new work may go straight to `enter()`.
  bool is_direct();
  /// Makes the stream's context this thread's current one.
  [[nodiscard]] StreamHandle enter() const;
  /// Adds work to the backlog, which also waits for `compiled` if that is valid.
  void defer(Work work, std::shared_future<void> compiled = {});
  /// Submits the whole backlog.
  void flush() { submit(0); }

  void upload(void* to, const void* from, size_t bytes) override;
  void download(void* to, const void* from, size_t bytes) override;
  void fill(void* to, uint8_t byte, size_t bytes) override;
  void synchronize() override;
  void wait_for(Queue& other) override;
  std::function<double()> time(const std::function<void()>& work) override;

 private:
  struct Deferred {
    Work work;
    std::shared_future<void> compiled;
  };

  /// Submits what is ready, and waits for more until at most `keep` entries are left.
  void submit(size_t keep);
  StreamHandle flushed();

  Context context_;
  StreamHandle stream_ = nullptr;
  std::mutex mutex_;
  std::deque<Deferred> backlog_;
  std::atomic<bool> has_backlog_ = false;
};

/// Whether a future is done, without waiting.
bool is_ready(const std::shared_future<void>& future);

}  // namespace weft::jit::cuda
