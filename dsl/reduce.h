// Reductions and scans. A reduced axis stays, with extent 1, so that the result broadcasts against
// its source. A negative axis counts from the last.
#pragma once

#include <concepts>
#include <functional>
#include <vector>

#include "weft/dsl/math.h"
#include "weft/dsl/tile.h"

namespace weft::dsl {

using Tiles = std::vector<Tile>;
/// Combiners work elementwise on their arguments and on C++ numbers, and are associative.
using Combiner = std::function<Tile(const Scalar& left, const Scalar& right)>;
using TupleCombiner = std::function<Tiles(const Tiles& left, const Tiles& right)>;

/// The combiner must also be commutative.
Tile reduce(const Operand& tile, int axis, const Combiner& combine);
Tiles reduce(const Tiles& tiles, int axis, const TupleCombiner& combine,
             Location location = Location::current());

/// Inclusive prefixes along `axis`.
Tile scan(const Operand& tile, int axis, const Combiner& combine);
Tiles scan(const Tiles& tiles, int axis, const TupleCombiner& combine,
           Location location = Location::current());

Tile sum(const Operand& tile, int axis);
Tile max(const Operand& tile, int axis);
Tile min(const Operand& tile, int axis);
Tile cumsum(const Operand& tile, int axis);
/// The position of the largest element, the first of several. A NaN counts as minus infinity.
Tile argmax(const Operand& tile, int axis);

/// A float is no axis, so with one these are the elementwise `maximum` and `minimum`.
template <std::floating_point T>
Tile max(const Operand& tile, T bound) {
  return maximum(tile, bound);
}
template <std::floating_point T>
Tile min(const Operand& tile, T bound) {
  return minimum(tile, bound);
}

/// Over all axes, to a scalar.
Scalar sum(const Operand& tile);
Scalar max(const Operand& tile);
Scalar min(const Operand& tile);

}  // namespace weft::dsl
