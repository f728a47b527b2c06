// The gated delta rule over packed documents (Yang, Kautz and Hatamizadeh, "Gated Delta Networks"). Each
// value head has a state S [dk,dv], which is zero at the start of a document. For each token in turn:
//
//     S = exp(log_decay) · S
//     S = S + beta · k · (v − Sᵀ·k)ᵀ
//     out = scale · Sᵀ·q
//
// Results are deterministic.
#pragma once

#include <cstdint>
#include <optional>

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/attention/packed_layout.h"

namespace weft::ops {

constexpr int64_t kMaxDeltaKeySize = 256;

/// q and k are [T,key_heads,dk], and v is [T,heads,dv]. They share a float dtype. key_heads divides heads,
/// and consecutive value heads share a key head. The two gates are [T,heads], each of any float dtype.
struct DeltaRuleInputs {
  Tensor q;
  Tensor k;
  Tensor v;
  Tensor log_decay;  ///< At most 0. Minus infinity clears the state.
  Tensor beta;
};

struct DeltaRuleOptions {
  /// It is positive. By default it is 1/√dk.
  std::optional<float> scale;
  /// Whether q and k are first divided by their L2 norms, as x/√(Σx² + 1e-6).
  bool normalize_qk = false;
};

/// [T,heads,dv]
Tensor gated_delta_rule(const DeltaRuleInputs& in, const PackedLayout& layout,
                        const DeltaRuleOptions& options = {});

/// Writes the gradients into `gradients`, which have the shapes and dtypes of `in`. The options are
/// forward's. It recomputes the states, and so needs nothing else from the forward pass.
void gated_delta_rule_backward(const Tensor& dout, const DeltaRuleInputs& in, const PackedLayout& layout,
                               const DeltaRuleInputs& gradients, const DeltaRuleOptions& options = {});

}  // namespace weft::ops
