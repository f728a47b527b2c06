// What the hardware can do with a memory operation.
#pragma once

#include <vector>

#include "weft/dsl/ir.h"
#include "weft/jit/passes/facts.h"

namespace weft::jit::cuda {

/// How many consecutive elements of the tile one aligned instruction may move, all inside the view
/// or all outside.
int vector_length(const ir::Kernel& kernel, const std::vector<Fact>& facts, const ir::Op& op);

/// Whether the tile's last axis runs along memory.
bool is_row_contiguous(const ir::Kernel& kernel, const ir::Op& op);

/// Whether TMA can move the tile, given a box that it supports.
bool suits_tma(const ir::Kernel& kernel, const std::vector<Fact>& facts, const ir::Op& op);

/// Rewrites `view[i] = view[i] + x` as an atomic addition where that gives the same result, in kernels
/// with dots: the memory system then adds, and the epilogue need not wait for a load.
[[nodiscard]] ir::Kernel add_in_memory(ir::Kernel kernel);

}  // namespace weft::jit::cuda
