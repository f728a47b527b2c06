#include "weft/jit/runtime/device.h"

#include <charconv>

#include "weft/dsl/error.h"
#include "weft/jit/runtime/runtime.h"
#include "weft/jit/runtime/stream.h"

namespace weft {

Device Device::cpu() { return Device(jit::cpu_runtime()); }
Device Device::interpreter() { return Device(jit::interpreter_runtime()); }
Device Device::cuda(int ordinal) { return Device(jit::cuda_runtime(ordinal)); }

Device Device::parse(std::string_view id) {
  if (id == "cpu") return cpu();
  if (id == "interpreter") return interpreter();
  if (id == "cuda") return cuda();
  if (constexpr std::string_view kPrefix = "cuda:"; id.starts_with(kPrefix)) {
    int ordinal = 0;
    const auto [end, error] = std::from_chars(id.begin() + kPrefix.size(), id.end(), ordinal);
    if (error == std::errc() && end == id.end()) return cuda(ordinal);
  }
  throw DeviceError("unknown device '" + std::string(id) + "': use cpu, cuda, cuda:N or interpreter");
}

const DeviceInfo& Device::info() const { return runtime_->info(); }
void Device::synchronize() const { Stream::current(*this).synchronize(); }
MemoryUse Device::memory_use() const { return runtime_->allocator().use(); }
void Device::reset_peak_memory() const { runtime_->allocator().reset_peak(); }
void Device::release_cached_memory() const { runtime_->allocator().release_cached(); }

}  // namespace weft
