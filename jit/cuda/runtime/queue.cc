#include "weft/jit/cuda/runtime/queue.h"

#include <absl/cleanup/cleanup.h>

#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "weft/jit/runtime/clock.h"

namespace weft::jit::cuda {
namespace {

// These bound the host memory that a backlog holds.
constexpr size_t kMaxBacklog = 16384;
constexpr size_t kMaxDeferredUpload = size_t{1} << 20;

OwnedEvent record(StreamHandle stream, unsigned flags = 0) {
  Event event = nullptr;
  driver().create_event(&event, flags);
  OwnedEvent owned(event, [](Event done) { static_cast<void>(driver().destroy_event.unchecked(done)); });
  driver().record_event(event, stream);
  return owned;
}

bool is_page_locked(const void* address) {
  unsigned type = 0;
  void* answer = &type;
  driver().pointer_attributes(1, &kMemoryType, &answer, address);
  return type == kHostMemory;
}

double seconds_between(const OwnedEvent& first, const OwnedEvent& second) {
  float milliseconds = 0;
  driver().elapsed_milliseconds(&milliseconds, first.get(), second.get());
  return milliseconds / 1e3;
}

}  // namespace

bool is_ready(const std::shared_future<void>& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

CudaQueue::CudaQueue(Context context) : context_(context) {
  driver().set_context(context_);
  driver().create_stream(&stream_, kNonBlocking);
}

StreamHandle CudaQueue::enter() const {
  driver().set_context(context_);
  return stream_;
}

Runtime::Launches CudaQueue::capture(const Runtime::Launches& launches) {
  constexpr int kFirstWithProgrammaticEdges = 12030;
  overlaps_launches_ = driver_version() >= kFirstWithProgrammaticEdges;
  GraphHandle graph = nullptr;
  const absl::Cleanup destroy = [&] { static_cast<void>(driver().destroy_graph.unchecked(graph)); };
  // Other threads go on loading kernels and allocating memory.
  driver().begin_capture(enter(), kRelaxedCapture);
  try {
    launches(*this);
    flush();
  } catch (...) {
    backlog_.clear();
    static_cast<void>(driver().end_capture.unchecked(stream_, &graph));
    throw;
  }
  driver().end_capture(stream_, &graph);
  ExecutableGraph instance = nullptr;
  driver().instantiate_graph(&instance, graph, 0);
  const std::shared_ptr<ExecutableGraphTag> owned(instance, [](ExecutableGraph done) {
    static_cast<void>(driver().destroy_executable_graph.unchecked(done));
  });
  return
      [owned](Queue& queue) { driver().launch_graph(owned.get(), static_cast<CudaQueue&>(queue).flushed()); };
}

void CudaQueue::defer(Work work, std::shared_future<void> compiled) {
  if (borrowed_) {
    if (compiled.valid()) compiled.get();
    return work(enter());
  }
  const std::scoped_lock lock(mutex_);
  backlog_.push_back({std::move(work), std::move(compiled)});
  has_backlog_ = true;
}

void CudaQueue::submit(size_t keep) {
  if (!has_backlog_) return;
  const std::scoped_lock lock(mutex_);
  while (!backlog_.empty()) {
    if (backlog_.size() <= keep && backlog_.front().compiled.valid() && !is_ready(backlog_.front().compiled))
      return;
    const Deferred next = std::move(backlog_.front());
    backlog_.pop_front();
    if (next.compiled.valid()) next.compiled.get();
    next.work(enter());
  }
  has_backlog_ = false;
}

bool CudaQueue::is_direct() {
  submit(kMaxBacklog);
  return !has_backlog_;
}

StreamHandle CudaQueue::flushed() {
  flush();
  return enter();
}

void CudaQueue::refuse_in_capture(const char* work) const {
  if (!borrowed_) return;
  int status = 0;
  driver().capture_status(enter(), &status);
  if (status != 0) throw DeviceError(std::string(work) + " cannot be captured in a CUDA graph");
}

void CudaQueue::upload(void* to, const void* from, size_t bytes) {
  // The graph would read `from` at each replay, long after it is gone.
  refuse_in_capture("a copy from the host");
  if (is_direct() || bytes > kMaxDeferredUpload) {
    driver().upload(to, from, bytes, flushed());
    // The driver has staged pageable bytes by now, but reads page-locked ones later.
    if (is_page_locked(from)) synchronize();
    return;
  }
  const auto* first = static_cast<const std::byte*>(from);
  defer([to, copy = std::vector(first, first + bytes)](StreamHandle stream) {
    driver().upload(to, copy.data(), copy.size(), stream);
  });
}

void CudaQueue::download(void* to, const void* from, size_t bytes) {
  refuse_in_capture("a copy to the host");
  driver().download(to, from, bytes, flushed());
  synchronize();
}

void CudaQueue::fill(void* to, uint8_t byte, size_t bytes) {
  const auto work = [=](StreamHandle stream) { driver().fill(to, byte, bytes, stream); };
  if (is_direct()) return work(enter());
  defer(work);
}

void CudaQueue::synchronize() {
  refuse_in_capture("a wait for the device");
  driver().synchronize_stream(flushed());
}

std::function<void(Queue&)> CudaQueue::mark() {
  return [reached = record(flushed(), kUntimed)](Queue& waiting) {
    driver().wait_for_event(static_cast<CudaQueue&>(waiting).flushed(), reached.get(), 0);
  };
}

std::function<Interval()> CudaQueue::time(const std::function<void()>& work) {
  refuse_in_capture("timing or tuning a kernel");
  std::call_once(has_origin_, [&] {
    origin_ = record(flushed());
    synchronize();
    origin_seconds_ = seconds_now();
  });
  const OwnedEvent start = record(flushed());
  work();
  return [this, start, end = record(flushed())] {
    synchronize();
    return Interval{origin_seconds_ + seconds_between(origin_, start), seconds_between(start, end)};
  };
}

}  // namespace weft::jit::cuda
