// The indexer picks the compressed entries that each query attends to.
#pragma once

#include <cstdint>

#include "weft/ops/hybrid/key_lists.h"

namespace weft::ops {

/// Token t scores entry s by Σ_j weights[t,j] · relu(q[t,j]·keys[s]) / √(heads·d).
struct IndexerInput {
  Tensor q;        ///< Float [queries,heads,d]
  Tensor keys;     ///< [entries,d], of q's dtype.
  Tensor weights;  ///< Float [queries,heads]
};

/// Checks these, and gives the choice without its window.
KeyChoice check_indexer(Check& check, const IndexerInput& in, KeyChoice choice);

/// i32 [queries,k]: the numbers of each query's k best visible entries, in rising order, and then -1. A tie
/// goes to the lower number. The choice's window does not matter.
Tensor select_entries(const IndexerInput& in, const KeyChoice& choice, int64_t k);

}  // namespace weft::ops
