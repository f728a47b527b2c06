#include "weft/jit/passes/optimize.h"

#include <utility>

#include "weft/dsl/printer.h"
#include "weft/jit/cache/dump.h"
#include "weft/jit/passes/common_subexpressions.h"
#include "weft/jit/passes/dead_code.h"
#include "weft/jit/passes/fold.h"
#include "weft/jit/passes/hoist.h"

namespace weft::jit {

ir::Kernel optimize(ir::Kernel kernel) {
  const Dump dump(kernel);
  const auto show = [&](const std::string& step) {
    if (dump.wanted()) dump.write(step + ".weft", ir::to_string(kernel));
  };
  show("0-traced");
  kernel = fold(std::move(kernel));
  show("1-fold");
  // Hoisting brings together what sibling loops computed apart.
  kernel = hoist_invariants(std::move(kernel));
  show("2-hoist");
  kernel = merge_common_subexpressions(std::move(kernel));
  show("3-common_subexpressions");
  kernel = remove_dead_code(std::move(kernel));
  show("4-dead_code");
  return kernel;
}

}  // namespace weft::jit
