#include "weft/jit/runtime/stream.h"

#include "weft/dsl/error.h"
#include "weft/jit/runtime/runtime.h"

namespace weft {
namespace {

thread_local const StreamScope* innermost_scope = nullptr;

}  // namespace

Stream::Stream(Device device) : Stream(device, device.runtime().new_queue()) {}

Stream Stream::wrap(void* handle, Device device) { return {device, device.runtime().borrowed_queue(handle)}; }

Stream Stream::current(Device device) {
  for (const StreamScope* scope = innermost_scope; scope != nullptr; scope = scope->outer_) {
    if (scope->stream_.device() == device) return scope->stream_;
  }
  return {device, device.runtime().default_queue()};
}

void* Stream::native_handle() const { return queue_->native_handle(); }

void Stream::synchronize() const { queue_->synchronize(); }

void Stream::wait_for(const Stream& other) const {
  if (other.device_ != device_) {
    throw DeviceError("wait_for: a stream of " + device_.info().id + " cannot wait for one of " +
                      other.device_.info().id);
  }
  queue_->wait_for(*other.queue_);
}

double Stream::time(const std::function<void()>& work) const {
  const StreamScope scope(*this);
  return queue_->time(work)().seconds;
}

StreamScope::StreamScope(const Stream& stream) : stream_(stream), outer_(innermost_scope) {
  innermost_scope = this;
}

StreamScope::~StreamScope() { innermost_scope = outer_; }

}  // namespace weft
