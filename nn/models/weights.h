// A model's parameters apart from any model: what each is, where its values come from, and what a
// checkpoint calls it. Values are read a parameter at a time, or less, so the whole is never needed.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "weft/nn/module.h"

namespace weft::nn {

/// How a checkpoint reorders elements of a parameter. Saving first interleaves them, and then transposes.
struct Arrangement {
  [[nodiscard]] bool keeps_order() const { return parts == 1 && !transposed; }

  /// The shape of those elements in the parameter.
  Shape shape;
  /// The parameter has this many equal parts one after another along dimension 1. In the checkpoint their
  /// rows alternate.
  int64_t parts = 1;
  /// Whether the last two dimensions change places.
  bool transposed = false;
};

/// One tensor of a checkpoint. A structured binding gives its name and its shape.
struct Piece {
  std::string name;
  /// Its shape in the checkpoint.
  Shape shape;
  Arrangement arrangement = {};
};

template <size_t Index, class Self>
  requires std::same_as<std::remove_cvref_t<Self>, Piece>
auto&& get(Self&& piece) {
  if constexpr (Index == 0) {
    return std::forward<Self>(piece).name;
  } else {
    return std::forward<Self>(piece).shape;
  }
}

/// The pieces whose elements, one after another, are those of a parameter in row-major order, once each
/// piece's arrangement is undone.
using Spelling = std::vector<Piece>;

/// Fills the vector `out` with a new parameter's elements from `offset` on. No element depends on that cut.
using Initializer = std::function<void(const Tensor& out, int64_t offset, uint64_t seed)>;

Initializer all_equal_to(float value);
Initializer normally_distributed(double deviation);
/// Between -bound and bound.
Initializer uniformly_distributed(double bound);

/// A whole parameter, however it is sharded later.
struct Weight {
  /// The name that the model's `members` gives it, or the first if it is tied.
  std::string name;
  Shape shape;
  DType dtype = f32;
  Initializer initializer;
  /// The names and layouts under which checkpoints may hold it. It is saved under the first.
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

/// Allocates each parameter that has no memory, and fills it from `source`.
void fill_parameters(Module& model, const WeightSource& source);

}  // namespace weft::nn

template <>
struct std::tuple_size<weft::nn::Piece> : std::integral_constant<size_t, 2> {};
template <size_t Index>
struct std::tuple_element<Index, weft::nn::Piece>
    : std::tuple_element<Index, std::pair<std::string, weft::Shape>> {};
