#include "weft/jit/cuda/queue.h"

#include <memory>
#include <type_traits>

namespace weft::jit::cuda {
namespace {

using OwnedEvent = std::shared_ptr<std::remove_pointer_t<Event>>;

OwnedEvent record(StreamHandle stream) {
  Event event = nullptr;
  driver().create_event(&event, 0);
  OwnedEvent owned(event, [](Event done) { static_cast<void>(driver().destroy_event.unchecked(done)); });
  driver().record_event(event, stream);
  return owned;
}

}  // namespace

CudaQueue::CudaQueue(Context context) : context_(context) {
  constexpr unsigned kNonBlocking = 1;
  driver().set_context(context_);
  driver().create_stream(&stream_, kNonBlocking);
}

StreamHandle CudaQueue::enter() const {
  driver().set_context(context_);
  return stream_;
}

// From pageable memory, the driver stages the bytes before it returns.
void CudaQueue::upload(void* to, const void* from, size_t bytes) { driver().upload(to, from, bytes, enter()); }

void CudaQueue::download(void* to, const void* from, size_t bytes) {
  driver().download(to, from, bytes, enter());
  synchronize();
}

void CudaQueue::fill(void* to, uint8_t byte, size_t bytes) { driver().fill(to, byte, bytes, enter()); }

void CudaQueue::synchronize() { driver().synchronize_stream(enter()); }

void CudaQueue::wait_for(Queue& other) {
  const OwnedEvent reached = record(static_cast<CudaQueue&>(other).enter());
  driver().wait_for_event(enter(), reached.get(), 0);
}

std::function<double()> CudaQueue::time(const std::function<void()>& work) {
  const OwnedEvent start = record(enter());
  work();
  return [this, start, end = record(enter())] {
    synchronize();
    float milliseconds = 0;
    driver().elapsed_milliseconds(&milliseconds, start.get(), end.get());
    return milliseconds / 1e3;
  };
}

}  // namespace weft::jit::cuda
