// The loss that teaches the indexer to score entries as attention weighs them.
#pragma once

#include "weft/ops/hybrid/indexer.h"

namespace weft::ops {

/// What `sparse_attention` was given and gave. Nothing here gets a gradient.
struct AttentionTarget {
  Tensor q;
  Tensor keys;
  Tensor log_sum;
  KeyChoice choice;
};

struct IndexerLoss {
  /// f32 [documents]: KL(target ‖ softmax of the indexer's scores), over the entries that a query attended
  /// to, averaged over the queries that gave them any probability; 0 if none did. The target is that
  /// probability, summed over the heads and normalized.
  Tensor losses;
  /// f32 [T]: each query's weight in its document's mean, for backward.
  Tensor shares;
};

IndexerLoss indexer_loss(const IndexerInput& in, const AttentionTarget& target);

/// The gradients, in their inputs' dtypes but for the keys', which is f32.
IndexerInput indexer_loss_backward(const Tensor& dlosses, const IndexerInput& in,
                                   const AttentionTarget& target, const IndexerLoss& loss);

}  // namespace weft::ops
