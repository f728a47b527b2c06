// The gradient of gathered keys, without atomics. Each token writes what it gives to each of its keys; a
// stable sort by row then lets every row of the table sum its own terms, in the order of the tokens.
#pragma once

#include "weft/ops/hybrid/key_lists.h"

namespace weft::ops {

/// Gives the key in slot s of token t the sum over the heads h of weights[t,h,s] · vectors[t,h].
struct KeyTerm {
  Tensor weights;  ///< [chunk,heads,slots]. Slots without a key may hold anything.
  Tensor vectors;  ///< [chunk,heads,d], of the same dtype.
};

/// Adds one term, or two, to f32 `dtable` [rows,d]. The scratch is d elements for each slot.
void add_key_gradients(const KeyLists& lists, const KeyTerm& term, const KeyTerm& second,
                       const Tensor& dtable);

}  // namespace weft::ops
