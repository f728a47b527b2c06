#pragma once

#include "weft/dsl/ir.h"

namespace weft::jit::cuda {

/// Rewrites a gather whose index on the contiguous dimension counts up along the tile's last axis as a span,
/// so that `at({page, slot, iota(n)})` moves whole vectors.
[[nodiscard]] ir::Kernel recognize_spans(ir::Kernel kernel);

}  // namespace weft::jit::cuda
