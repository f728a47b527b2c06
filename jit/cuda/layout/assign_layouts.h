#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "weft/dsl/ir.h"
#include "weft/jit/cuda/layout/layout.h"
#include "weft/jit/cuda/layout/matrix_instruction.h"
#include "weft/jit/cuda/passes/pipeline.h"
#include "weft/jit/passes/facts.h"

namespace weft::jit::cuda {

/// The layouts in which a kernel's tiles are computed and used.
///
/// Dots fix theirs, and these spread to neighbouring operations in both directions. The largest
/// tile still without one then takes the layout that suits memory, and so on. Where two meet, the
/// value is converted. Cheap values (index arithmetic, short vectors, tiles in shared memory) have no
/// layout of their own: they are computed once for each layout that is wanted.
class Layouts {
 public:
  Layouts(const ir::Kernel& kernel, const std::vector<Fact>& facts,
          const std::map<ir::Value, SharedValue>& shared, int warps, const Target& target);

  /// The layout in which `value` is made, unless it is cheap.
  [[nodiscard]] const std::optional<Layout>& home(ir::Value value) const { return homes_[value]; }
  /// Those in which it is used.
  [[nodiscard]] const std::vector<Layout>& wanted(ir::Value value) const { return wanted_[value]; }
  /// Those in which `op` runs: its results', or for a reduction or a write, its operands'.
  [[nodiscard]] std::vector<Layout> of(const ir::Op& op) const;
  /// What `op`, run in `layout`, needs of an operand; nothing if that lies in shared memory.
  [[nodiscard]] std::optional<Layout> operand(const ir::Op& op, size_t i, const Layout& layout) const;

 private:
  class Solver;

  [[nodiscard]] int bits(ir::Value value) const { return ir::log2_of(kernel_->type(value).elements()); }
  [[nodiscard]] Layout any_layout(ir::Value value) const;
  void want(ir::Value value, const Layout& layout);
  void collect_wants(const ir::Region& region);

  const ir::Kernel* kernel_;
  const std::map<ir::Value, SharedValue>* shared_;
  int warps_;
  const Target* target_;
  /// By value, followed by one for each operation in `nodes_`.
  std::vector<std::optional<Layout>> homes_;
  std::map<const ir::Op*, size_t> nodes_;
  std::vector<std::vector<Layout>> wanted_;
};

}  // namespace weft::jit::cuda
