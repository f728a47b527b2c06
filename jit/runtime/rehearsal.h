#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "weft/jit/runtime/runtime.h"

namespace weft::jit {

/// Finds out which kernels some code needs, so that they can be compiled on all cores. Errors are dropped:
/// the real run meets them again.
class Rehearsal {
 public:
  /// Calls `work` with its launches traced and not run. It ends early if it reads a tensor.
  void run(const std::function<void()>& work);
  void compile() const;

  /// The rehearsal that this thread is running, or null.
  static Rehearsal* current();
  void add(ir::Kernel traced, Runtime& runtime) { kernels_.emplace_back(std::move(traced), &runtime); }

 private:
  std::vector<std::pair<ir::Kernel, Runtime*>> kernels_;
};

}  // namespace weft::jit
