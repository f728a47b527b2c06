// The activation function between an expert's two projections.
#pragma once

#include <concepts>
#include <functional>
#include <type_traits>
#include <utility>

#include "weft/dsl/kernel.h"  // IWYU pragma: export
#include "weft/ops/moe/swiglu.h"

namespace weft::ops {

/// A pure, elementwise function of f32 tiles: `Tile(gate, up)`, or `Tile(up)` for experts without a gate. The
/// expert layer traces it into its kernels, and derives its gradient with dsl::vjp. It must be finite at 0,
/// which is what tiles hold past a matrix's edge.
///
/// It is a constant of those kernels, so it needs an identity: give a function, a lambda without captures, or
/// a function object with operator==.
class Activation {
 public:
  template <class Function>
    requires(std::invocable<const Function&, dsl::Tile, dsl::Tile> ||
             std::invocable<const Function&, dsl::Tile>)
  Activation(Function function)  // NOLINT(*-explicit-*)
      : function_(Call<Function>{std::move(function)}),
        equals_(Call<Function>::equals),
        inputs_(Call<Function>::kGated ? 2 : 1) {
    static_assert(std::is_empty_v<Function> || std::equality_comparable<Function>,
                  "an activation with captures or members needs operator==, to key its compiled code");
  }

  /// The number of tiles that it takes.
  [[nodiscard]] int inputs() const { return inputs_; }
  dsl::Tile operator()(const dsl::Tiles& inputs) const { return function_(inputs); }
  bool operator==(const Activation& other) const { return equals_(*this, other); }

 private:
  template <class Function>
  struct Call {
    static constexpr bool kGated = std::invocable<const Function&, dsl::Tile, dsl::Tile>;

    dsl::Tile operator()(const dsl::Tiles& inputs) const {
      if constexpr (kGated) {
        return function(inputs.at(0).to(f32), inputs.at(1).to(f32));
      } else {
        return function(inputs.at(0).to(f32));
      }
    }

    static bool equals(const Activation& own, const Activation& other) {
      const Call* theirs = other.function_.target<Call>();
      if constexpr (std::is_empty_v<Function>) {
        return theirs != nullptr;
      } else {
        return theirs != nullptr && theirs->function == own.function_.target<Call>()->function;
      }
    }

    Function function;
  };

  std::function<dsl::Tile(const dsl::Tiles&)> function_;
  bool (*equals_)(const Activation&, const Activation&);
  int inputs_;
};

/// The activation of `swiglu`. Without a limit, no code is written for one.
struct Swiglu {
  float limit = kNoSwigluLimit;

  dsl::Tile operator()(const dsl::Tile& gate, const dsl::Tile& up) const;
  bool operator==(const Swiglu&) const = default;
};

}  // namespace weft::ops
