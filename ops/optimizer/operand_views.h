// The optimizers' operands as parameters of a kernel.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "weft/jit/launch.h"
#include "weft/ops/check.h"
#include "weft/ops/optimizer/operands.h"

namespace weft::ops {

/// These check their argument against `shape`, and give it with tensors of one dimension.
Weights flat(Check& check, const Weights& weights, const Shape& shape);
ScaledGradient flat(Check& check, const ScaledGradient& gradient, const Shape& shape);
/// A buffer of an optimizer's state.
Tensor flat_state(Check& check, std::string_view name, const Tensor& state, const Shape& shape,
                  DType dtype = f32);

/// The elements of a tile in a kernel that streams all of these.
int64_t update_extent(Device device);

/// A kernel takes flat `Weights` as this.
struct WeightsView {
  dsl::InOut values;
  std::optional<dsl::Out> rounded;

  void store(const dsl::Scalar& first, const dsl::Tile& updated) const;
};

/// A kernel takes a flat `ScaledGradient` as this.
struct GradientView {
  dsl::In values;
  dsl::Scalar scale;
  std::optional<dsl::In> factor;
  std::optional<dsl::In> skip;

  [[nodiscard]] dsl::Scalar multiplier() const { return factor ? scale * factor->at({0}) : scale; }
  [[nodiscard]] dsl::Scalar counts() const { return skip ? skip->at({0}) == 0 : dsl::Scalar(true); }
  [[nodiscard]] dsl::Tile load(const dsl::Scalar& first, int64_t extent) const {
    return values.load({first}, {extent}) * multiplier();
  }
};

}  // namespace weft::ops

namespace weft::jit {

template <>
struct Binding<ops::WeightsView> {
  using Constant = std::array<int, 2>;
  static Constant bind(Call& call, const ops::Weights& weights) {
    return {Binding<dsl::InOut>::bind(call, weights.values),
            Binding<std::optional<dsl::Out>>::bind(call, weights.rounded)};
  }
  static ops::WeightsView trace(const Constant& numbers) {
    return {Binding<dsl::InOut>::trace(numbers[0]), Binding<std::optional<dsl::Out>>::trace(numbers[1])};
  }
};

template <>
struct Binding<ops::GradientView> {
  using Optional = Binding<std::optional<dsl::In>>;
  using Constant = std::array<int, 4>;
  static Constant bind(Call& call, const ops::ScaledGradient& gradient) {
    return {Binding<dsl::In>::bind(call, gradient.values), Binding<dsl::Scalar>::bind(call, gradient.scale),
            Optional::bind(call, gradient.factor), Optional::bind(call, gradient.skip)};
  }
  static ops::GradientView trace(const Constant& numbers) {
    return {Binding<dsl::In>::trace(numbers[0]), Binding<dsl::Scalar>::trace(numbers[1]),
            Optional::trace(numbers[2]), Optional::trace(numbers[3])};
  }
};

}  // namespace weft::jit
