// The indexer picks the compressed entries that each query attends to.
#pragma once

#include <cstdint>

#include "weft/ops/hybrid/key_lists.h"

namespace weft::ops {

/// Token t scores entry s by Σ_j weights[t,j] · relu(q[t,j]·keys[s]) / √(heads·d).
struct IndexerInput {
  Tensor q;        ///< Float [T,heads,d]
  Tensor keys;     ///< [entries,d], of q's dtype.
  Tensor weights;  ///< Float [T,heads]
};

/// Checks these against a choice that has no window.
void check_indexer(Check& check, const IndexerInput& in, const KeyChoice& choice);

/// i32 [T,k]: the numbers of each token's k best visible entries, in rising order, and then -1. A tie goes to
/// the lower number. `workspace` is as in KeyChoice.
Tensor select_entries(const IndexerInput& in, const Tokens& tokens, const Entries& entries, int64_t k,
                      int64_t workspace = 0);

}  // namespace weft::ops
