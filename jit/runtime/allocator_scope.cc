#include "weft/jit/runtime/allocator_scope.h"

#include <utility>

#include "weft/jit/runtime/runtime.h"
#include "weft/jit/runtime/stream.h"

namespace weft::jit {
namespace {

thread_local const AllocatorScope* innermost_allocator = nullptr;

}  // namespace

AllocatorScope::AllocatorScope(Device device, Allocate allocate)
    : device_(device), allocate_(std::move(allocate)), outer_(std::exchange(innermost_allocator, this)) {}

AllocatorScope::~AllocatorScope() { innermost_allocator = outer_; }

std::shared_ptr<void> AllocatorScope::allocate(size_t bytes, Device device) {
  for (const AllocatorScope* scope = innermost_allocator; scope != nullptr; scope = scope->outer_) {
    if (scope->device_ == device) return scope->allocate_(bytes);
  }
  return device.runtime().allocator().allocate(bytes, Stream::current(device).queue());
}

}  // namespace weft::jit
