#include "weft/jit/runtime/runtime.h"
#include "weft/jit/cuda/driver.h"

namespace weft::jit {

Runtime& cuda_runtime(int /*ordinal*/, bool /*portable*/) {
  cuda::driver();
  throw DeviceError("this build has no CUDA code generator");
}

}  // namespace weft::jit

int weft::cuda_device_count() { return 0; }
