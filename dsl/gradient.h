// Reverse-mode differentiation of pure functions of tiles, for backward kernels.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <functional>
#include <utility>

#include "weft/dsl/reduce.h"
#include "weft/dsl/tile.h"

namespace weft::dsl {

using TileFunction = std::function<Tile(const Tiles& inputs)>;

/// The vector-Jacobian product: the gradients of Σ dy·function(inputs) by each of the float `inputs`, in f32
/// and in their shapes. `dy` broadcasts to the function's result.
///
/// On values that depend on its inputs, the function may do elementwise arithmetic, rearrange and broadcast,
/// and take `sum`, `max` and `min`. Anything else, and any store, is a TraceError. Tiles that it captures or
/// loads are constants.
Tiles vjp(const TileFunction& function, const Operand& dy, const Tiles& inputs);

/// The same for a function with one parameter for each tile: `auto [da, db] = vjp(function, dy, a, b)`.
template <class Function, std::same_as<Tile>... Inputs>
std::array<Tile, sizeof...(Inputs)> vjp(const Function& function, const Operand& dy,
                                        const Inputs&... inputs) {
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    const Tiles gradients =
        vjp([&](const Tiles& tiles) { return function(tiles[kIndex]...); }, dy, Tiles{inputs...});
    return std::array{gradients[kIndex]...};
  }(std::index_sequence_for<Inputs...>());
}

}  // namespace weft::dsl
