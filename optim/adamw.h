#pragma once

#include <cstdint>
#include <map>
#include <span>

#include "weft/nn/parameter.h"
#include "weft/ops/optimizer/adamw.h"

namespace weft::optim {

struct AdamWOptions {
  ops::AdamWOptions rule;
  /// Whether parameters of fewer than two dimensions, such as a norm's weight, decay too.
  bool decay_vectors = true;
};

/// AdamW in f32. A parameter of another dtype has an f32 master, of which it is the rounded copy.
class AdamW {
 public:
  /// A parameter's state is created by its first gradient.
  struct State {
    int64_t steps = 0;
    ops::AdamWState tensors;
  };

  explicit AdamW(const AdamWOptions& options = {});

  /// Takes each parameter's gradient and updates its value in place, so a tie is updated once. One with
  /// no gradient is skipped entirely: no decay and no step count. Does not wait for the device.
  void step(std::span<const nn::Parameter> parameters, double learning_rate,
            const ops::GradientClip& clip = {});

  [[nodiscard]] const std::map<nn::ParameterId, State>& states() const { return states_; }

 private:
  State& state_of(const nn::Parameter& parameter);

  AdamWOptions options_;
  std::map<nn::ParameterId, State> states_;
};

}  // namespace weft::optim
