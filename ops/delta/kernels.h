// The gated delta rule in chunks, after Yang et al., "Parallelizing linear transformers with the delta rule
// over sequence length". Take a chunk with the rows Q, K and V, and the state S before it. Let γ be the decay
// from its start to each token, D[i,j] = γ[i]/γ[j] for i ≥ j, and e the decay from each token to its end.
// The updates U, which the tokens write to the state under their keys, solve a triangular system:
//
//     A = β·(D ∘ K·Kᵀ) below the diagonal     T = (I + A)⁻¹     P = D ∘ Q·Kᵀ
//     U = T·(β·V − β·γ·K·S)
//     O = γ·Q·S + P·U
//     S' = γ[last]·S + Kᵀ·(e·U)
//
// T and P do not depend on S, so `prepare_chunks` finds them for all chunks at once. `scan_chunks` then walks
// each document. It computes the last three lines transposed: Sᵀ and all that follows from it are left
// operands, which tensor cores take from registers, and the right operands come straight from memory. So the
// warps exchange nothing, and the state is never stored. The scale and the L2 norms are factors of a token,
// like γ, so Q and K are multiplied as they are, without another rounding.
//
// The backward pass repeats both kernels, and this time stores U and each chunk's S. `scan_chunks_backward`
// walks each document from its end, and stores each chunk's dS' and the gradient Y of the system's right
// side:
//
//     Y = Tᵀ·(Pᵀ·dO + e·K·dS')
//     dS = γ[last]·dS' + Qᵀ·(γ·dO) − Kᵀ·(β·γ·Y)
//
// With dP = dO·Uᵀ and dA = −Y·Uᵀ, `chunk_gradients` then treats all chunks at once.
//
// `chunks` and `documents` are tile lists (tile_lists.h), and `numbers` (i32 [T]) has each chunk's place in
// the list at its first token. `factors` is f32 [chunks,heads,kChunkFactors,chunk]. `inverses` (T) and
// `scores` (P) are [chunks,heads,chunk,chunk]. `states` and `dstates` are [chunks,heads,dv,key_width].
// `updates` (U) and `dsides` (Y) are shaped like v.
#pragma once

#include <cstdint>
#include <optional>

#include "weft/dsl/kernel.h"
#include "weft/ops/delta/config.h"

namespace weft::ops {

/// What `prepare_chunks` stores for each token.
enum class ChunkFactor : uint8_t {
  log2_decay,       ///< log₂ γ
  fine_log2_decay,  ///< What is to be added to that, for f32 inputs.
  query_scale,      ///< The scale, over q's norm if that applies.
  key_scale,        ///< 1 over k's norm, or 1.
  beta,
  query,        ///< γ · query_scale
  key_read,     ///< β · γ · key_scale
  key_write,    ///< e · key_scale
  chunk_decay,  ///< γ[last], the same for all.
};
constexpr int64_t kChunkFactors = static_cast<int64_t>(ChunkFactor::chunk_decay) + 1;

void prepare_chunks(dsl::In q, dsl::In k, dsl::In log_decay, dsl::In beta, dsl::In chunks, dsl::Scalar scale,
                    dsl::Out numbers, dsl::Out factors, dsl::Out inverses, dsl::Out scores, bool normalize,
                    const DeltaConfig& c);

/// Stores whichever of `out`, `updates` and `states` is present. With a `cache`, as for `decode_delta_rule`,
/// each document starts from its slot and leaves its state there, and one of a single token is left to
/// `delta_rule_step`.
void scan_chunks(dsl::In q, dsl::In k, dsl::In v, dsl::In numbers, dsl::In factors, dsl::In inverses,
                 dsl::In scores, dsl::In documents, std::optional<dsl::Out> out,
                 std::optional<dsl::Out> updates, std::optional<dsl::Out> states,
                 std::optional<dsl::InOut> cache, std::optional<dsl::In> slots,
                 std::optional<dsl::In> positions, const DeltaConfig& c);

void scan_chunks_backward(dsl::In q, dsl::In k, dsl::In dout, dsl::In numbers, dsl::In factors,
                          dsl::In inverses, dsl::In scores, dsl::In documents, dsl::Out dsides,
                          dsl::Out dstates, const DeltaConfig& c);

/// dq and dk are [T,heads,dk]: each value head's own part of its key head's gradient.
void chunk_gradients(dsl::In q, dsl::In k, dsl::In v, dsl::In dout, dsl::In factors, dsl::In updates,
                     dsl::In dsides, dsl::In states, dsl::In dstates, dsl::In chunks, dsl::Scalar scale,
                     dsl::Out dq, dsl::Out dk, dsl::Out dv, dsl::Out dlog_decay, dsl::Out dbeta,
                     bool normalize, const DeltaConfig& c);

/// Adds up those parts.
void sum_head_groups(dsl::In parts, dsl::Out total, int64_t group, const DeltaConfig& c);

/// The recurrence itself, for each token that is alone in its slot.
void delta_rule_step(dsl::In q, dsl::In k, dsl::In v, dsl::In log_decay, dsl::In beta, dsl::In slots,
                     dsl::In positions, dsl::Scalar scale, dsl::Out out, dsl::InOut cache, bool normalize,
                     const DeltaConfig& c);

}  // namespace weft::ops
