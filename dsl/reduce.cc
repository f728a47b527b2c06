#include "weft/dsl/reduce.h"

#include <absl/strings/str_cat.h>

#include <array>
#include <utility>

#include "weft/dsl/builder.h"
#include "weft/dsl/math.h"

namespace weft::dsl {
namespace {

using ir::OpKind;

Tiles combine_along(OpKind kind, const Tiles& tiles, int axis, const TupleCombiner& combine,
                    Location location) {
  const Builder build(kind == OpKind::reduce ? "reduce" : "scan", location);
  if (tiles.empty()) build.refuse("there is no tile");
  std::vector<Operand> operands;
  for (const Tile& tile : tiles) operands.emplace_back(tile, location);
  const Shape shape = build.common_shape(operands);
  axis = build.axis(axis, shape);
  Shape result_shape = shape;
  if (kind == OpKind::reduce) result_shape[axis] = 1;

  ir::Op op{.kind = kind, .attributes = {axis}, .location = location};
  std::vector<ir::Type> results;
  for (const Operand& operand : operands) {
    const DType dtype = build.type(operand).dtype;
    results.push_back({dtype == boolean ? boolean : widened(dtype), result_shape});
    op.operands.push_back(build.value(operand, {results.back().dtype, shape}));
  }
  const size_t count = results.size();
  std::vector<ir::Type> scalars;
  for (size_t i = 0; i < 2 * count; ++i) scalars.push_back({results[i % count].dtype});

  const ir::Values parameters = build.tracer().open(std::move(op), scalars);
  std::array<Tiles, 2> sides;
  for (size_t i = 0; i < 2 * count; ++i) sides[i / count].push_back(build.tile(parameters[i]));
  const Tiles combined = combine(sides[0], sides[1]);
  if (combined.size() != count) {
    build.refuse(absl::StrCat("the combiner gives ", combined.size(), " values, needs ", count));
  }
  ir::Values yields;
  for (size_t i = 0; i < count; ++i) yields.push_back(build.value({combined[i], location}, scalars[i]));

  Tiles out;
  for (const ir::Value value : build.tracer().close(yields, results)) out.push_back(build.tile(value));
  return out;
}

Tile combine_one(OpKind kind, const Operand& tile, int axis, const Combiner& combine) {
  const auto on_tuples = [&](const Tiles& left, const Tiles& right) {
    return Tiles{combine(left[0], right[0])};
  };
  return combine_along(kind, {Tile(tile)}, axis, on_tuples, tile.location()).front();
}

/// Booleans count as 0 and 1.
Operand as_number(const Operand& tile) {
  const Tile value(tile);
  return {value.to(widened(value.dtype()), tile.location()), tile.location()};
}

Scalar over_all_axes(const Operand& tile, Tile (*along)(const Operand&, int)) {
  const Location here = tile.location();
  return along({Tile(tile).row(here), here}, 1).reshape({}, here);
}

Tile plus(const Scalar& a, const Scalar& b) { return a + b; }

}  // namespace

Tile reduce(const Operand& tile, int axis, const Combiner& combine) {
  return combine_one(OpKind::reduce, tile, axis, combine);
}

Tiles reduce(const Tiles& tiles, int axis, const TupleCombiner& combine, Location location) {
  return combine_along(OpKind::reduce, tiles, axis, combine, location);
}

Tile scan(const Operand& tile, int axis, const Combiner& combine) {
  return combine_one(OpKind::scan, tile, axis, combine);
}

Tiles scan(const Tiles& tiles, int axis, const TupleCombiner& combine, Location location) {
  return combine_along(OpKind::scan, tiles, axis, combine, location);
}

Tile sum(const Operand& tile, int axis) { return reduce(as_number(tile), axis, plus); }
Tile cumsum(const Operand& tile, int axis) { return scan(as_number(tile), axis, plus); }

Tile max(const Operand& tile, int axis) {
  return reduce(tile, axis, [](const Scalar& a, const Scalar& b) { return maximum(a, b); });
}

Tile min(const Operand& tile, int axis) {
  return reduce(tile, axis, [](const Scalar& a, const Scalar& b) { return minimum(a, b); });
}

Tile argmax(const Operand& tile, int axis) {
  const Tile values(as_number(tile));
  Shape along(values.rank(), 1);
  axis = Builder("argmax", tile.location()).axis(axis, values.shape());
  along[axis] = values.extent(axis);
  const auto better = [](const Tiles& a, const Tiles& b) {
    const Scalar first = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]));
    return Tiles{where(first, a[0], b[0]), where(first, a[1], b[1])};
  };
  const Tile keys = values.dtype() == f32 ? maximum(values, -kInfinity) : values;
  return reduce({keys, iota(along[axis]).reshape(along)}, axis, better, tile.location())[1];
}

Scalar sum(const Operand& tile) { return over_all_axes(tile, sum); }
Scalar max(const Operand& tile) { return over_all_axes(tile, max); }
Scalar min(const Operand& tile) { return over_all_axes(tile, min); }

}  // namespace weft::dsl
