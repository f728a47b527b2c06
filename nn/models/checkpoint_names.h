// What checkpoints call the decoder's parameters.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "weft/nn/layers/parameter_spec.h"

namespace weft::nn {

/// One naming convention. It translates a dotted name from left to right, by the longest key that fits. A key
/// that ends in a dot stands for a module, and any other for the rest of the name. What no key fits, such as
/// a layer's number, stays as it is.
///
/// In a translation, "{q,k,v}" means one tensor for each of the parameter's `RowPart`s, and "#" one for each
/// expert, with its number. Reading concatenates those tensors, and saving cuts them apart again.
///
/// The translation of a stack [E,N,...] may end in transforms, which say how the checkpoint's one tensor is
/// made from the parameter. Reading undoes them. With "|interleave" the rows of the equal `RowPart`s
/// alternate, and with "|transpose" each matrix is then transposed. So
/// "experts.gate_up_proj|interleave|transpose" holds [E,2I,H] as [E,H,2I], with gate and up alternating.
struct CheckpointNames {
  using Steps = std::map<std::string, std::string, std::greater<>>;

  /// The names of transformers' modules, in Llama and its relatives. Experts are fused.
  static CheckpointNames modules();
  /// The same with tensors for each expert, as most of those families are saved.
  static CheckpointNames saved();

  /// This convention, with `changes` in place of its own steps.
  [[nodiscard]] CheckpointNames with(Steps changes) const;
  [[nodiscard]] Spelling spell(const std::string& name, const Shape& shape,
                               const std::vector<RowPart>& parts) const;

  Steps steps;
};

}  // namespace weft::nn
