// The wording of the CUDA back end's remarks, and the reasons behind them.
#pragma once

#include <optional>
#include <vector>

#include "weft/jit/cuda/passes/pipeline.h"
#include "weft/jit/passes/facts.h"
#include "weft/jit/runtime/kernel_report.h"

namespace weft::jit::cuda {

/// For an access in `layout` whose instructions move `length` elements, if that is one and could be more.
std::optional<Remark> narrow_access(const ir::Kernel& kernel, const std::vector<Fact>& facts,
                                    const ir::Op& op, const Layout& layout, int length);

/// One for each `dot` that the tensor cores cannot take as it is.
std::vector<Remark> slow_dots(const ir::Kernel& kernel, const Target& target);

/// The assembler names no line. So these name the likeliest ones, and their reasons lack its own words.
struct Suspects {
  /// At the largest tile in registers.
  Remark spill;
  /// At the first wgmma.
  Remark serialization;
};
Suspects find_suspects(const Pipeline& pipeline, const Target& target);

}  // namespace weft::jit::cuda
