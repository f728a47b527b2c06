#pragma once

#include <string>
#include <vector>

#include "weft/dsl/ir.h"
#include "weft/jit/cuda/layout/tensor_map.h"
#include "weft/jit/cuda/remarks.h"
#include "weft/jit/cuda/target.h"

namespace weft::jit::cuda {

/// CUDA C++ for one kernel, and what launching it takes. Its parameters are the kernel's, a view as its
/// address, sizes and strides in 64 bits each, and then the tensor maps.
struct Program {
  std::string entry;
  std::string source;
  int threads = 0;
  int shared_bytes = 0;
  bool persistent = false;
  /// The grid is a multiple of this.
  int cluster_blocks = 1;
  std::vector<TensorMapPlan> tensor_maps;
  /// Those that need no assembler.
  std::vector<Remark> remarks;
  Suspects suspects;
};

/// Takes a kernel as it was traced. Throws ResourceError if its tiles do not fit the target.
Program generate(const ir::Kernel& kernel, const Target& target);

}  // namespace weft::jit::cuda
