#pragma once

#include "weft/nn/backbone.h"

namespace weft::nn {

/// Activation checkpointing: keeps only each layer's inputs for backward, and computes the layer again when
/// its turn comes. That costs one more forward pass, and changes no bit of any result. A layer's body must
/// give the same both times. `route` adds to its statistics only the first time.
class Recompute : public UnitRunner {
 public:
  /// Both computations of a layer happen inside one run of `around`, so weights that it gathers for
  /// backward serve the second as well. It must outlive this.
  explicit Recompute(UnitRunner& around) : around_(&around) {}

  Variables run(const Unit& unit, const Variables& inputs, const Body& body) override;

 private:
  UnitRunner* around_;
};

}  // namespace weft::nn
