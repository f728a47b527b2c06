// A language model's head, fused with its cross entropy. It runs on a chunk of tokens at a time, so the full
// logits are never materialized.
#pragma once

#include <cstdint>

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/destination.h"

namespace weft::ops {

struct CrossEntropyOptions {
  /// With smoothing a and log-softmax l, a row costs -(1 - a)·l[label] - a·mean(l).
  float label_smoothing = 0;
  /// A row with this label costs nothing. Any other label outside the vocabulary makes the loss NaN.
  int64_t ignore_index = -100;
  /// Rows in a chunk; 0 chooses them from the device and the vocabulary.
  int64_t chunk_rows = 0;
  /// If above 0, each logit z counts as soft_cap·tanh(z / soft_cap).
  float soft_cap = 0;
};

/// One chunk's work: writes the cost of each row of `logits` [T,V] into f32 `costs` [T]. If `scale` (f32, of
/// one element) is given, the logits are then replaced by the gradient of scale · Σ costs.
void cross_entropy_in_place(const Tensor& logits, const Tensor& labels, const Tensor& scale,
                            const Tensor& costs, const CrossEntropyOptions& options = {});

/// f32 []: the summed cost of the logits hidden·weightᵀ, for `hidden` [T,H] and `weight` [V,H] of one
/// float dtype. labels[t] (i32 [T]) is the target of hidden[t]: the caller has shifted them.
Tensor head_cross_entropy(const Tensor& hidden, const Tensor& weight, const Tensor& labels,
                          const CrossEntropyOptions& options = {});

struct CrossEntropyResult {
  Tensor loss_sum;  ///< f32 [], not scaled.
  Tensor dhidden;   ///< [T,H]
};

/// The same, and in the same pass the gradients of scale · loss_sum. `scale` is f32, of one element:
/// usually 1 over the whole step's target count.
CrossEntropyResult head_cross_entropy_with_gradients(const Tensor& hidden, const Tensor& weight,
                                                     const Tensor& labels, const Tensor& scale,
                                                     const Destination& dweight,
                                                     const CrossEntropyOptions& options = {});

}  // namespace weft::ops
