// How an elementwise kernel covers tensors of any rank and strides.
#pragma once

#include <vector>

#include "weft/jit/launch.h"

namespace weft::ops {

/// The operands of one launch, with their dimensions merged as far as their strides allow.
struct ElementBlock {
  std::vector<Tensor> views;
  Shape tile;
};

/// The launches that cover tensors of one shape: none if they are empty, and more than one only if
/// over four dimensions remain. The first tensor sets the order in memory; the others may be absent.
std::vector<ElementBlock> element_blocks(std::vector<Tensor> operands);

/// In a kernel: one instance for each tile that covers `view`; the loop's variable is its origin.
dsl::Grid<dsl::Indices> element_tiles(const dsl::View& view, const Shape& tile,
                                      dsl::Location location = dsl::Location::current());

}  // namespace weft::ops
