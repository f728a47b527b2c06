#pragma once

#include <vector>

#include "weft/jit/runtime/tensor.h"

namespace weft::tune {

/// Copies of an operator's outputs for trials to write, with their dimensions in the same order in memory.
class Scratch {
 public:
  explicit Scratch(const std::vector<Tensor>& outputs);

  [[nodiscard]] const std::vector<Tensor>& tensors() const { return copies_; }
  /// Gives the copies the outputs' values again, which an in-place operator reads.
  void reset() const;
  /// Whether, in each tensor, no float is further from `expected`'s than `tolerance` times the largest of
  /// those. Integers, infinities and NaNs have to match. Waits for the device.
  [[nodiscard]] bool agrees_with(const Scratch& expected, double tolerance) const;

 private:
  /// The outputs with their dimensions by falling stride, and their copies as vectors.
  std::vector<Tensor> sources_;
  std::vector<Tensor> flat_;
  std::vector<Tensor> copies_;
};

}  // namespace weft::tune
