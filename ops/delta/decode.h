// The gated delta rule for generation, over states that several texts keep in one cache.
#pragma once

#include "weft/ops/attention/decode.h"
#include "weft/ops/delta/delta_rule.h"

namespace weft::ops {

/// `gated_delta_rule` for documents that each continue the text in a slot of their own. `states` is f32
/// [slots,heads,dv,dk]: each slot's Sᵀ, which this updates. A document at position 0 does not read its slot.
/// What a document gets does not depend on the others, to the last bit.
Tensor decode_delta_rule(const DeltaRuleInputs& in, const PackedLayout& layout, const Tensor& states,
                         const CachePlaces& places, const DeltaRuleOptions& options = {});

}  // namespace weft::ops
