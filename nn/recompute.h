#pragma once

#include "weft/nn/backbone.h"

namespace weft::nn {

/// Keeps only each layer's inputs for backward, and computes the layer again when its turn comes. That
/// costs one more forward pass, and changes no bit of any result.
class Recompute : public UnitRunner {
 public:
  /// Both computations of a layer happen inside one run of `around`, so weights that it gathers for
  /// backward serve the second as well. It must outlive this.
  explicit Recompute(UnitRunner& around) : around_(&around) {}

  Variables run(const Unit& unit, const Variables& inputs, const Body& body) override;

  /// Whether this thread is computing a layer for the second time, when it must count and draw nothing new.
  static bool repeating();
  /// Whether it is computing one for the first time, which is training although the tape is paused.
  static bool deferring();

 private:
  UnitRunner* around_;
};

}  // namespace weft::nn
