// A model's parameters apart from any model: what each is, where its values come from, and what a
// checkpoint calls it. Values are read a parameter at a time, or less, so the whole is never needed.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "weft/nn/module.h"

namespace weft::nn {

/// One tensor of a checkpoint.
struct Piece {
  std::string name;
  Shape shape;
};

/// The pieces whose elements, one after another, are those of a parameter in row-major order.
using Spelling = std::vector<Piece>;

/// Fills the vector `out` with a new parameter's elements from `offset` on. No element depends on that cut.
using Initializer = std::function<void(const Tensor& out, int64_t offset, uint64_t seed)>;

Initializer all_equal_to(float value);
Initializer normally_distributed(double deviation);
/// Between -bound and bound.
Initializer uniformly_distributed(double bound);

/// A whole parameter, however it is sharded later.
struct Weight {
  /// As the model's `members` names its first holder.
  std::string name;
  Shape shape;
  DType dtype = f32;
  Initializer initializer;
  /// The ways in which checkpoints hold it. It is saved in the first.
  std::vector<Spelling> spellings;
};

/// Fills a contiguous `out`, of any shape and on any device, with the row-major elements of the parameter
/// `name` from `offset` on. Floats are converted to `out`'s dtype.
using WeightSource = std::function<void(const std::string& name, const Tensor& out, int64_t offset)>;

/// Each value depends on the seed, its parameter's name and its place in it, and on nothing else.
WeightSource random_weights(const std::vector<Weight>& weights, uint64_t seed);

/// For a source that has made a parameter whole, contiguous and on `out`'s device: fills `out` as a source
/// does.
void copy_elements(const Tensor& whole, int64_t offset, const Tensor& out);

/// Gives each parameter that has no memory some, and its values.
void fill_parameters(Module& model, const WeightSource& source);

}  // namespace weft::nn
