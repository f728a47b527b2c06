// The log-probabilities of a head's targets. They are the cross entropy's terms, negated, and use its kernels
// on a chunk of logits at a time. Their gradient is not known until backward, which computes each chunk
// again.
#pragma once

#include "weft/ops/loss/head_part.h"

namespace weft::ops {

/// f32 [T], with 0 for an ignored target. The operands are as for `head_cross_entropy`. If `weight` is one
/// `part` of the head, every part gets the whole result.
Tensor head_log_probs(const Tensor& hidden, const Tensor& weight, const Tensor& targets,
                      const CrossEntropyOptions& options, const VocabularyPart* part = nullptr);

/// Gives `hidden`'s gradient, for `dout` (f32 [T]). Those of all parts add up to the whole.
Tensor head_log_probs_backward(const Tensor& dout, const Tensor& hidden, const Tensor& weight,
                               const Tensor& targets, const Destination& dweight,
                               const CrossEntropyOptions& options, const VocabularyPart* part = nullptr);

}  // namespace weft::ops
