#pragma once

#include "weft/jit/cuda/target.h"
#include "weft/jit/runtime/device.h"

namespace weft::test {

/// An H100 for generation 90, and an A100 for 80.
jit::cuda::Target cuda_target(int generation);

/// A device that reports itself as that GPU, so that operators choose their real configurations. It
/// compiles each kernel with NVRTC, fails the test on a spill or a serialized wgmma, and then runs the
/// kernel on the CPU. A missing NVRTC is an error.
Device offline_cuda_device(int generation);

}  // namespace weft::test
