// Megatron's mappings into and out of a tensor-parallel region, where each rank of a group computes a part.
// All ranks compute one and the same loss. Tensors have at least one dimension.
#pragma once

#include <concepts>

#include "weft/distributed/communicator.h"
#include "weft/nn/module.h"

namespace weft::distributed {

/// The identity in the forward pass, and an all-reduce in the backward pass.
nn::Variable copy_to(const nn::Variable& x, const Communicator& group);
/// An all-reduce in the forward pass, and the identity in the backward pass.
nn::Variable reduce_from(const nn::Variable& x, const Communicator& group);
/// This rank's slice of a dimension, which divides into equal parts that are not empty. The backward pass
/// all-gathers.
nn::Variable scatter_to(const nn::Variable& x, int dimension, const Communicator& group);
/// All-gathers the ranks' tensors along a dimension, in rank order. Backward keeps this rank's slice.
nn::Variable gather_from(const nn::Variable& x, int dimension, const Communicator& group);

/// Replaces each trainable parameter by its `copy_to`. See `copy_replicated_module_to_region`.
void copy_parameters_to(nn::Module& module, const Communicator& group);

/// A module for one forward pass inside a region, with the ids, values and memory of one that is equal on all
/// ranks. Backward adds the sum of the ranks' gradients to the original's, with one all-reduce for each
/// distinct parameter. Aliases of one id that differ in shape, device, dtype or the trainable flag are an
/// error.
template <std::derived_from<nn::Module> Module>
Module copy_replicated_module_to_region(Module module, const Communicator& group) {
  copy_parameters_to(module, group);
  return module;
}

}  // namespace weft::distributed
