// NVIDIA's libraries, which Weft opens at run time.
#pragma once

#include <vector>

#include "weft/dsl/error.h"
#include "weft/jit/runtime/shared_library.h"

namespace weft::jit::cuda {

const SharedLibrary& driver_library();
const SharedLibrary& nvrtc_library();
const SharedLibrary& nccl_library();

/// 12040 for CUDA 12.4.
int driver_version();

/// Those three, with their versions.
std::vector<LibraryStatus> cuda_libraries();

}  // namespace weft::jit::cuda
