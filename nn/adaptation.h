// How a model departs from its family for fine-tuning: quantized experts, and adapters.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/ops/quant/packed_weights.h"

namespace weft::nn {

struct Quantization {
  ops::Scheme scheme = ops::Scheme::nf4;
  /// NF4's block, or AWQ's group.
  int64_t block = 64;

  bool operator==(const Quantization&) const = default;
};

struct LoraOptions {
  int64_t rank = 16;
  /// LoRA's alpha. Its default does not depend on `rank`.
  double alpha = 16;
  /// In [0,1). It acts only in training, that is under a tape.
  double dropout = 0;
  /// rsLoRA: the factor is alpha/√rank, and not alpha/rank.
  bool rank_stabilized = false;

  [[nodiscard]] double factor() const {
    return alpha / (rank_stabilized ? std::sqrt(rank) : static_cast<double>(rank));
  }
  bool operator==(const LoraOptions&) const = default;
};

struct Adaptation {
  /// Quantizes the routed experts, which freezes them.
  std::optional<Quantization> experts;
  /// With adapters, all else is frozen.
  std::optional<LoraOptions> lora;
  /// The projections that get adapters: some of attention.{q,k,v,o}, experts.{gate,up,down},
  /// mlp.{gate,up,down} and head.
  std::vector<std::string> targets;

  [[nodiscard]] bool empty() const { return !experts && !lora; }
};

}  // namespace weft::nn
