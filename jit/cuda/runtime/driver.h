// The part of the CUDA Driver API that Weft uses, declared here so that the build needs no toolkit.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "weft/jit/cuda/runtime/libraries.h"

namespace weft::jit::cuda {

using Result = int;
constexpr Result kOutOfMemory = 2;

using Context = struct ContextTag*;
using Module = struct ModuleTag*;
using Function = struct FunctionTag*;
using StreamHandle = struct StreamTag*;
using Event = struct EventTag*;
using GraphHandle = struct GraphTag*;
using ExecutableGraph = struct ExecutableGraphTag*;

struct alignas(64) TensorMap {
  std::array<uint64_t, 16> opaque;
};

struct LaunchAttribute {
  int id;
  alignas(8) std::array<int, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  StreamHandle stream;
  const LaunchAttribute* attributes;
  unsigned attribute_count;
};

// Attributes of a device.
constexpr int kMultiprocessors = 16;
constexpr int kMajorVersion = 75;
constexpr int kMinorVersion = 76;
constexpr int kSharedMemoryPerBlock = 97;
// Of a function.
constexpr int kMaxDynamicSharedMemory = 8;
// Of a launch.
constexpr int kProgrammaticStreamSerialization = 6;
// Of a pointer, and the value for page-locked memory.
constexpr int kMemoryType = 2;
constexpr unsigned kHostMemory = 1;

// Flags of an event, a stream, a capture and a tensor map.
constexpr unsigned kUntimed = 2;
constexpr unsigned kNonBlocking = 1;
constexpr int kRelaxedCapture = 2;
constexpr int kPromoteTo256Bytes = 3;

constexpr uintptr_t kPerThreadStream = 2;

/// Throws a BackendError that names the call, unless `result` is success.
void check(Result result, const char* call);

/// An entry point of the driver. Calling it checks the result.
template <class... Parameters>
class Entry {
 public:
  Entry(const char* symbol)  // NOLINT(*-explicit-*)
      : symbol_(symbol), unchecked_(driver_library().find<Result(Parameters...)>(symbol)) {}

  void operator()(Parameters... arguments) const { check(unchecked_(arguments...), symbol_); }
  [[nodiscard]] Result unchecked(Parameters... arguments) const { return unchecked_(arguments...); }

 private:
  const char* symbol_;
  Result (*unchecked_)(Parameters...);
};

struct Driver {
  Entry<unsigned> init = "cuInit";
  Entry<int*> device_count = "cuDeviceGetCount";
  Entry<int*, int> device = "cuDeviceGet";
  Entry<char*, int, int> device_name = "cuDeviceGetName";
  Entry<size_t*, int> total_memory = "cuDeviceTotalMem_v2";
  Entry<int*, int, int> attribute = "cuDeviceGetAttribute";
  Entry<Context*, int> retain_context = "cuDevicePrimaryCtxRetain";
  Entry<Context*> current_context = "cuCtxGetCurrent";
  Entry<Context> set_context = "cuCtxSetCurrent";
  Entry<> synchronize_context = "cuCtxSynchronize";

  Entry<void**, size_t> allocate = "cuMemAlloc_v2";
  Entry<void*> free = "cuMemFree_v2";
  Entry<void*, const void*, size_t, StreamHandle> upload = "cuMemcpyHtoDAsync_v2";
  Entry<void*, const void*, size_t, StreamHandle> download = "cuMemcpyDtoHAsync_v2";
  Entry<void*, unsigned char, size_t, StreamHandle> fill = "cuMemsetD8Async";
  /// Unlike its singular, it gives 0 and no error for memory that the driver does not know.
  Entry<unsigned, const int*, void**, const void*> pointer_attributes = "cuPointerGetAttributes";

  Entry<StreamHandle*, unsigned> create_stream = "cuStreamCreate";
  Entry<StreamHandle, Context*> stream_context = "cuStreamGetCtx";
  Entry<StreamHandle, int*> capture_status = "cuStreamIsCapturing";
  Entry<StreamHandle> synchronize_stream = "cuStreamSynchronize";
  Entry<StreamHandle, Event, unsigned> wait_for_event = "cuStreamWaitEvent";
  Entry<Event*, unsigned> create_event = "cuEventCreate";
  Entry<Event> destroy_event = "cuEventDestroy_v2";
  Entry<Event, StreamHandle> record_event = "cuEventRecord";
  Entry<float*, Event, Event> elapsed_milliseconds = "cuEventElapsedTime";

  Entry<Module*, const void*> load_module = "cuModuleLoadData";
  Entry<Function*, Module, const char*> find_function = "cuModuleGetFunction";
  Entry<Function, int, int> set_function_attribute = "cuFuncSetAttribute";
  Entry<int*, Function, int, size_t> resident_blocks = "cuOccupancyMaxActiveBlocksPerMultiprocessor";
  Entry<const LaunchConfig*, Function, void**, void**> launch = "cuLaunchKernelEx";

  Entry<StreamHandle, int> begin_capture = "cuStreamBeginCapture_v2";
  Entry<StreamHandle, GraphHandle*> end_capture = "cuStreamEndCapture";
  Entry<ExecutableGraph*, GraphHandle, uint64_t> instantiate_graph = "cuGraphInstantiateWithFlags";
  Entry<GraphHandle> destroy_graph = "cuGraphDestroy";
  Entry<ExecutableGraph, StreamHandle> launch_graph = "cuGraphLaunch";
  Entry<ExecutableGraph> destroy_executable_graph = "cuGraphExecDestroy";

  /// Element type, rank, address, sizes, strides, box, element steps, interleave, swizzle, L2 promotion,
  /// fill.
  Entry<TensorMap*, int, uint32_t, void*, const uint64_t*, const uint64_t*, const uint32_t*, const uint32_t*,
        int, int, int, int>
      encode_tensor_map = "cuTensorMapEncodeTiled";
};

/// The initialised driver. Throws a DeviceError that says why there is none.
const Driver& driver();

/// Weft makes a device's context current whenever it uses the device. This puts back the one that the thread
/// had, for a caller to whom the current context is the current device.
class ContextGuard {
 public:
  ContextGuard() { driver().current_context(&found_); }
  ContextGuard(const ContextGuard&) = delete;
  ContextGuard& operator=(const ContextGuard&) = delete;
  ~ContextGuard() { static_cast<void>(driver().set_context.unchecked(found_)); }

 private:
  Context found_ = nullptr;
};

}  // namespace weft::jit::cuda
