// LoRA on a dense or a grouped projection: y = x·Wᵀ + Σ scale·dropout(x)·Aᵀ·Bᵀ.
//
// With u = scale·x·Aᵀ and v = scale·dy·B, the projection's own GEMMs take u·Bᵀ and v·A as low-rank terms, and
// dA = vᵀ·x and dB = dyᵀ·u. B·A is never formed: added to weights of 16 bits, a small update would round
// away.
#pragma once

#include <vector>

#include "weft/ops/check.h"
#include "weft/ops/matmul/low_rank.h"

namespace weft::ops {

/// One adapter. It computes in the dtype of the projection's input, whatever its own is.
struct Lora {
  Tensor a;  ///< [r,K], or [G,r,K] for a grouped projection.
  Tensor b;  ///< [n,r] or [G,n,r], for the outputs [first_output, first_output + n).
  int64_t first_output = 0;
  float scale = 1;
  float dropout = 0;
  Tensor seed;  ///< With dropout: see ops::dropout.
};

struct LoraDestinations {
  Destination a;
  Destination b;
};

/// Throws unless the adapters fit weights of this shape, [N,K] or [G,N,K].
void check_adapters(Check& check, const std::vector<Lora>& adapters, const Shape& weights);

/// The terms u·Bᵀ of the forward GEMM. The backward pass needs them too.
LowRankTerms lora_forward(const GemmRows& x, const std::vector<Lora>& adapters);

/// The adapters' part in the backward pass of their projection.
class LoraBackward {
 public:
  LoraBackward(GemmRows dy, std::vector<Lora> adapters);

  /// A dropout mask stands between v·A and dx, so those terms cannot join the GEMM of dx.
  [[nodiscard]] bool has_dropout() const;
  /// The terms for that GEMM: all of them, or with dropout none.
  [[nodiscard]] LowRankTerms terms() const { return has_dropout() ? LowRankTerms() : terms_; }
  /// Adds to its result [R,K] what `terms` leaves out.
  void add_masked_terms(const Tensor& dx) const;

  /// `forward` is what `lora_forward` gave for x. There is one entry of `out` for each adapter.
  void weight_gradients(const GemmRows& x, const LowRankTerms& forward,
                        const std::vector<LoraDestinations>& out) const;

 private:
  GemmRows dy_;
  std::vector<Lora> adapters_;
  LowRankTerms terms_;
};

}  // namespace weft::ops
