// The differentiable functions that the hybrid model's attention is made of. Activations are [T,width], with
// the heads side by side.
#pragma once

#include <cstdint>

#include "weft/nn/autograd/variable.h"
#include "weft/ops/hybrid/indexer_loss.h"
#include "weft/ops/rope/rope.h"

namespace weft::nn {

/// One matrix's rows, and then those of another, which may be absent.
Tensor stacked(const Tensor& upper, const Tensor& lower);

/// Zeros where `valid` is false. It may be absent.
Variable hide_tokens(const Variable& x, const Tensor& valid);

enum class RopeDirection : uint8_t { forward, inverse };

Variable rotate_heads(const Variable& x, int64_t heads, const ops::Rotation& rotation,
                      RopeDirection direction);

/// Normalizes each head, with no weight, and rotates it.
Variable normalize_queries(const Variable& x, int64_t heads, float epsilon, const ops::Rotation& rotation);

/// The same for one head with a weight, into `dtype`. Its gradient is f32, since many queries add to it.
Variable normalize_keys(const Variable& x, const Variable& weight, float epsilon,
                        const ops::Rotation& rotation, DType dtype);

/// f32 [entries,c], as `ops::compress`.
Variable compress(const Variable& values, const Variable& gates, const Variable& bias,
                  const ops::Tokens& tokens, const ops::Entries& entries);

struct SparseAttention {
  Variable out;
  ops::AttentionTarget target;
};

/// `keys` is [T,d]. `entries` and `sink` may be absent.
SparseAttention sparse_attention(const Variable& q, const Variable& keys, const Variable& entries,
                                 const Variable& sink, const ops::KeyChoice& choice);

struct IndexerVariables {
  Variable q;
  Variable keys;
  Variable weights;

  [[nodiscard]] ops::IndexerInput values() const;
};

/// f32 [documents], as `ops::indexer_loss`.
Variable indexer_loss(const IndexerVariables& in, const ops::AttentionTarget& target);

/// Cuts x's columns and the rows of `weight` into `groups`, and maps each group by its own rows.
Variable grouped_linear(const Variable& x, const Variable& weight, int64_t groups);

}  // namespace weft::nn
