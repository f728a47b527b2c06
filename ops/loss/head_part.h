// Cross entropy for a head whose rows are divided among ranks. The parts exchange four numbers for each
// token.
#pragma once

#include <cstdint>
#include <functional>

#include "weft/ops/loss/cross_entropy.h"

namespace weft::ops {

/// Where one of several equal parts of a head lies in the vocabulary.
struct VocabularyPart {
  /// The id of the part's first row. Rows from `vocabulary` on are padding, and stay out of the softmax.
  int64_t first = 0;
  int64_t vocabulary = 0;
  /// Stacks all parts' tensors, in one order for all: [parts, ...]. It is called once for each chunk.
  std::function<Tensor(const Tensor&)> gather;
};

/// `head_cross_entropy_with_gradients` for one part. Every part gets the whole loss, and their `dhidden` add
/// up to the whole gradient. Without a `scale` there are no gradients.
CrossEntropyResult head_part_cross_entropy(const Tensor& hidden, const Tensor& weight,
                                           const VocabularyPart& part, const Tensor& labels,
                                           const Tensor& scale, const Destination& dweight,
                                           const CrossEntropyOptions& options = {});

}  // namespace weft::ops
