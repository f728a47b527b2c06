// A CUDA 12 driver whose memory is the host's and whose kernels do nothing. It has the GPUs that
// $CUDA_VISIBLE_DEVICES lists by single digits, each with $MOCK_GPU_MIB of memory and the compute capability
// $MOCK_CAPABILITY. While $MOCK_CAPTURING is 1, every stream records a graph, and nothing can be allocated.
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace {

int setting(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : std::atoi(text);
}

const char* visible_devices() {
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  return list == nullptr ? "0" : list;
}

template <class T, class Value>
int answer(T* to, Value value) {
  *to = static_cast<T>(value);
  return 0;
}

int copy(void* to, const void* from, size_t bytes) {
  std::memcpy(to, from, bytes);
  return 0;
}

/// A context's handle is its device's ordinal plus 1.
thread_local intptr_t current_context = 0;
std::atomic<intptr_t> streams = 100;

}  // namespace

extern "C" {

int cuDriverGetVersion(int* version) { return answer(version, 12080); }
int cuDeviceGetCount(int* count) { return answer(count, (std::strlen(visible_devices()) + 1) / 2); }
int cuDeviceGet(int* device, int ordinal) { return answer(device, ordinal); }
int cuDeviceGetName(char* name, int /*room*/, int /*device*/) { return copy(name, "mock", 5); }
int cuDeviceGetUuid_v2(char* uuid, int device) { return answer(uuid, visible_devices()[2 * device]); }
int cuDeviceTotalMem_v2(size_t* bytes, int /*device*/) {
  return answer(bytes, int64_t{setting("MOCK_GPU_MIB", 1024)} << 20);
}

int cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  const int capability = setting("MOCK_CAPABILITY", 90);
  switch (attribute) {
    case 16: return answer(value, 132);  // Multiprocessors.
    case 75: return answer(value, capability / 10);
    case 76: return answer(value, capability % 10);
    case 97: return answer(value, 227 * 1024);  // Shared memory.
    default: return answer(value, 0);
  }
}

int cuDevicePrimaryCtxRetain(intptr_t* context, int device) { return answer(context, device + 1); }
int cuCtxSetCurrent(intptr_t context) { return answer(&current_context, context); }
int cuCtxGetCurrent(intptr_t* context) { return answer(context, current_context); }
int cuCtxGetDevice(int* device) { return answer(device, current_context - 1); }
int cuStreamCreate(intptr_t* stream, unsigned /*flags*/) { return answer(stream, streams++); }
int cuStreamGetCtx(intptr_t /*stream*/, intptr_t* context) { return answer(context, current_context); }
int cuStreamIsCapturing(intptr_t /*stream*/, int* status) {
  return answer(status, setting("MOCK_CAPTURING", 0));
}
int cuEventQuery(void* /*event*/) { return 0; }

int cuMemAlloc_v2(void** block, size_t bytes) {
  constexpr int kUnsupportedInCapture = 900;
  if (setting("MOCK_CAPTURING", 0) != 0) return kUnsupportedInCapture;
  constexpr size_t kAlignment = 512;
  const size_t rounded = (bytes / kAlignment + 1) * kAlignment;
  return answer(block, std::memset(std::aligned_alloc(kAlignment, rounded), 0, rounded));
}
int cuMemFree_v2(void* block) {
  std::free(block);
  return 0;
}
int cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t bytes) { return copy(to, from, bytes); }
int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes) { return copy(to, from, bytes); }
}
