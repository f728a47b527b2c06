#include "weft/ops/hybrid/rotation.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>
#include <optional>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

struct HeadsTile {
  Shape shape;
  /// The tile's first channel: -1 if d is odd, so that the rotated pairs are the tile's own pairs.
  int64_t channel = 0;
  /// The tile's pairs that come before the rotated ones.
  int64_t unrotated = 0;

  bool operator==(const HeadsTile&) const = default;
};

Tile rotate_tile(const Tile& x, const std::optional<In>& table, const In& positions, const Scalar& token,
                 bool inverse, const HeadsTile& tile) {
  if (!table) return x;
  const int64_t tokens = tile.shape[0];
  const int64_t pairs = tile.shape[2] / 2;
  const Tile position = positions.load({token}, {tokens});
  const auto load = [&](int which) {
    return table->select(1, which)
        .load({position, -tile.unrotated}, {tokens, pairs})
        .reshape({tokens, 1, pairs});
  };
  const Tile known = ((position >= 0) & (position < table->size(0))).reshape({tokens, 1, 1});
  const Tile cosine = where(known, where(iota(pairs) < tile.unrotated, 1.0F, load(0)),
                            std::numeric_limits<float>::quiet_NaN());
  const Tile sine = inverse ? -load(1) : load(1);
  const auto [a, b] = split(x);
  return join(a * cosine - b * sine, a * sine + b * cosine);
}

Tile head_mean(const Tile& values, const View& x) { return sum(values, 2) * reciprocal(x.size(2).to(f32)); }

Tile load_gain(const std::optional<In>& weight, const HeadsTile& tile) {
  return weight ? weight->load({tile.channel}, {tile.shape[2]}) : Tile(1.0F);
}

void rotate_pairs_kernel(const In& x, const std::optional<In>& table, const In& positions, const Out& out,
                         bool inverse, const HeadsTile& tile) {
  for (const auto [token, head] : tiles(x.size(0), tile.shape[0], x.size(1), tile.shape[1])) {
    const Indices origin{token, head, tile.channel};
    out.store(origin, rotate_tile(x.load(origin, tile.shape), table, positions, token, inverse, tile));
  }
}

void norm_rotate_kernel(const In& x, const std::optional<In>& weight, const std::optional<In>& table,
                        const In& positions, const Out& out, const Scalar& epsilon, const HeadsTile& tile) {
  for (const auto [token, head] : tiles(x.size(0), tile.shape[0], x.size(1), tile.shape[1])) {
    const Indices origin{token, head, tile.channel};
    const Tile value = x.load(origin, tile.shape);
    const Tile rotated =
        rotate_tile(value * load_gain(weight, tile), table, positions, token, /*inverse=*/false, tile);
    out.store(origin, rotated * rsqrt(head_mean(value * value, x) + epsilon));
  }
}

void norm_rotate_backward_kernel(const In& dout, const In& x, const std::optional<In>& weight,
                                 const std::optional<In>& table, const In& positions, const Out& dx,
                                 const std::optional<Out>& dweight_shares, const Scalar& shares,
                                 const Scalar& epsilon, const HeadsTile& tile) {
  for (const std::array<Scalar, 2> instance : grid(shares, ceil_div(x.size(1), tile.shape[1]))) {
    const Tile gain = load_gain(weight, tile);
    Tile dweight = zeros(tile.shape);
    Share{instance[0], shares, x.size(0), tile.shape[0]}.for_each(false, [&](const Scalar& token) {
      const Indices origin{token, instance[1] * tile.shape[1], tile.channel};
      const Tile value = x.load(origin, tile.shape);
      const Tile dy =
          rotate_tile(dout.load(origin, tile.shape), table, positions, token, /*inverse=*/true, tile);
      const Tile inverse_rms = rsqrt(head_mean(value * value, x) + epsilon);
      const Tile normed = value * inverse_rms;
      dx.store(origin, (dy * gain - normed * head_mean(dy * gain * normed, x)) * inverse_rms);
      dweight += dy * normed;
    });
    if (dweight_shares)
      dweight_shares->store({instance[0], instance[1], tile.channel}, sum(sum(dweight, 1), 0));
  }
}

/// Takes as many of a token's heads as divide their number, since they share its angles.
HeadsTile heads_tile(const Tensor& x, const Rotation& rotation, int64_t per_thread) {
  const int64_t width = round_up(x.size(2), 2);
  const RowTile rows = whole_row_tile(x.device(), width, per_thread);
  const int64_t heads = std::gcd(rows.rows, x.size(1));
  return {.shape = {rows.rows / heads, heads, rows.columns},
          .channel = x.size(2) - width,
          .unrotated = width / 2 - (rotation.table.defined() ? rotation.table.size(2) : 0)};
}

void check_rotation(Check& check, const Tensor& x, const Rotation& rotation) {
  check.floats("x", x, {Check::kAny, Check::kAny, Check::kAny});
  check.tensor("positions", rotation.positions, {x.size(0)}, i32);
  if (!rotation.table.defined()) return;
  check.tensor("table", rotation.table, {Check::kAny, 2, Check::kAny}, f32);
  if (2 * rotation.table.size(2) > x.size(2)) {
    throw ShapeError(check.message(absl::StrCat("the table rotates ", 2 * rotation.table.size(2),
                                                " channels, and a head has only ", x.size(2))));
  }
}

void check_norm(Check& check, const Tensor& x, const HeadNorm& norm) {
  if (norm.weight.defined()) check.floats("weight", norm.weight, {x.size(2)});
  check.positive("epsilon", norm.epsilon);
}

Tensor rotate(Check check, const Tensor& x, const Rotation& rotation, bool inverse) {
  check_rotation(check, x, rotation);
  if (!rotation.table.defined()) return x;
  Tensor out = Tensor::empty_like(x);
  launch(rotate_pairs_kernel, x, rotation.table, rotation.positions, out, inverse,
         heads_tile(x, rotation, /*per_thread=*/32));
  return out;
}

}  // namespace

Tensor rotate_pairs(const Tensor& x, const Rotation& rotation) {
  return rotate(Check("rotate_pairs"), x, rotation, /*inverse=*/false);
}

Tensor rotate_pairs_back(const Tensor& x, const Rotation& rotation) {
  return rotate(Check("rotate_pairs_back"), x, rotation, /*inverse=*/true);
}

void norm_rotate(const Tensor& x, const HeadNorm& norm, const Rotation& rotation, const Tensor& out) {
  Check check("norm_rotate");
  check_rotation(check, x, rotation);
  check_norm(check, x, norm);
  check.floats("out", out, x.shape());
  launch(norm_rotate_kernel, x, norm.weight, rotation.table, rotation.positions, out, norm.epsilon,
         heads_tile(x, rotation, /*per_thread=*/32));
}

Tensor norm_rotate_backward(const Tensor& dout, const Tensor& x, const HeadNorm& norm,
                            const Rotation& rotation, const Destination& dweight) {
  Check check("norm_rotate_backward");
  check_rotation(check, x, rotation);
  check_norm(check, x, norm);
  check.floats("dout", dout, x.shape());
  const int64_t width = x.size(2);
  if (dweight.wanted()) check.floats("dweight", dweight.tensor, {width});

  const HeadsTile tile = heads_tile(x, rotation, /*per_thread=*/16);
  const int64_t groups = x.size(1) / tile.shape[1];
  const int64_t steps = ceil_div(x.size(0), tile.shape[0]);
  const int64_t shares = dweight.wanted() ? share_count(x.device(), steps) : steps;
  const Tensor partials =
      dweight.wanted() ? Tensor::empty({shares, groups, width}, f32, x.device()) : Tensor();
  Tensor dx = Tensor::empty_like(x);
  launch(norm_rotate_backward_kernel, dout, x, norm.weight, rotation.table, rotation.positions, dx, partials,
         shares, norm.epsilon, tile);
  if (dweight.wanted()) sum_leading(partials.reshape({shares * groups, width}), dweight);
  return dx;
}

}  // namespace weft::ops
