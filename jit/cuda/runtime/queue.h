#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <type_traits>

#include "weft/jit/cuda/runtime/driver.h"
#include "weft/jit/runtime/runtime.h"

namespace weft::jit::cuda {

using OwnedEvent = std::shared_ptr<std::remove_pointer_t<Event>>;

/// A CUDA stream, with a backlog on the host for work that stands behind a kernel which is still being
/// compiled. The host runs on meanwhile and meets further new kernels, so that a program's first step
/// compiles on all cores.
class CudaQueue final : public Queue {
 public:
  using Work = std::function<void(StreamHandle)>;

  explicit CudaQueue(Context context);
  /// Someone else's stream, who may use it at any time, so nothing stays in the backlog.
  CudaQueue(Context context, StreamHandle borrowed) : context_(context), stream_(borrowed), borrowed_(true) {}

  [[nodiscard]] bool borrows(StreamHandle stream) const { return borrowed_ && stream_ == stream; }

  /// A CUDA graph of what `launches` puts on this queue, which has no other user.
  Runtime::Launches capture(const Runtime::Launches& launches);
  /// Whether a kernel may start before the one before it ends: see `Features::dependent_launch`.
  [[nodiscard]] bool overlaps_launches() const { return overlaps_launches_; }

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
  std::function<void(Queue&)> mark() override;
  std::function<Interval()> time(const std::function<void()>& work) override;
  void* native_handle() override { return flushed(); }

 private:
  struct Deferred {
    Work work;
    std::shared_future<void> compiled;
  };

  /// Submits what is ready, and waits for more until at most `keep` entries are left.
  void submit(size_t keep);
  StreamHandle flushed();
  /// Throws if the stream's owner is recording a CUDA graph, which cannot hold work that involves the host.
  void refuse_in_capture(const char* work) const;

  Context context_;
  StreamHandle stream_ = nullptr;
  bool borrowed_ = false;
  bool overlaps_launches_ = false;
  /// An event from before all that was timed, and when it happened.
  std::once_flag has_origin_;
  OwnedEvent origin_;
  double origin_seconds_ = 0;
  std::mutex mutex_;
  std::deque<Deferred> backlog_;
  std::atomic<bool> has_backlog_ = false;
};

/// Whether a future is done, without waiting.
bool is_ready(const std::shared_future<void>& future);

}  // namespace weft::jit::cuda
