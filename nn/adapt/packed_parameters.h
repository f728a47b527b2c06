#pragma once

#include <cstdint>

#include "weft/nn/adaptation.h"
#include "weft/nn/module.h"
#include "weft/ops/quant/packed_weights.h"

namespace weft::nn {

/// The tensors of ops::PackedWeights, as frozen parameters.
struct PackedParameters : Module {
  /// They stand for `rows` of each expert's matrix in `floats` [E,N,K], and have no memory yet.
  PackedParameters(const Quantization& quantization, const Parameter& floats, int64_t rows);
  void members(const Visitor& visit) override;

  /// Whether the gate and up rows of experts of this inner width are one matrix. AWQ's checkpoints hold them
  /// apart, and FP8's blocks start afresh in each.
  static bool joins_gate_and_up(const Quantization& quantization, int64_t width);

  /// E·N·K, as the parameters are now; one more if that is odd.
  [[nodiscard]] int64_t capacity() const;
  [[nodiscard]] ops::PackedWeights weights(const Shape& shape) const;

  Quantization quantization;
  Parameter codes;
  Parameter scales;
  Parameter zeros;  ///< Only for AWQ.
};

}  // namespace weft::nn
