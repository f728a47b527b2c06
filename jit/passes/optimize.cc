#include "weft/jit/passes/optimize.h"

#include <utility>

#include "weft/jit/passes/common_subexpressions.h"
#include "weft/jit/passes/dead_code.h"
#include "weft/jit/passes/fold.h"
#include "weft/jit/passes/hoist.h"

namespace weft::jit {

ir::Kernel optimize(ir::Kernel kernel) {
  kernel = fold(std::move(kernel));
  // Hoisting brings together what sibling loops computed apart.
  kernel = hoist_invariants(std::move(kernel));
  kernel = merge_common_subexpressions(std::move(kernel));
  return remove_dead_code(std::move(kernel));
}

}  // namespace weft::jit
