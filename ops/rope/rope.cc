#include "weft/ops/rope/rope.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/ops/tuned_rows.h"

namespace weft::ops {
namespace {

using namespace dsl;

// The kernels see activations as [T, heads, 2, d/2], and hold the two halves of each head as a Pair of
// tiles [tokens, heads, d/2]. The channels that turn together then lie in one GPU thread.

Pair load_halves(const In& x, const Indices& origin, const Shape& tile) {
  return {x.select(2, 0).load(origin, tile), x.select(2, 1).load(origin, tile)};
}

void store_halves(const Out& out, const Indices& origin, const Pair& halves) {
  out.select(2, 0).store(origin, halves.first);
  out.select(2, 1).store(origin, halves.second);
}

Pair load_gain(const In& weight, const Shape& tile) {
  return {weight[0].load({0}, {tile[2]}), weight[1].load({0}, {tile[2]})};
}

Pair times(const Pair& a, const Pair& b) { return {a.first * b.first, a.second * b.second}; }
Pair times(const Pair& a, const Tile& factor) { return {a.first * factor, a.second * factor}; }

/// The mean of a·b over each head of `x`.
Tile head_mean(const Pair& a, const Pair& b, const View& x) {
  return sum(a.first * b.first + a.second * b.second, 2) * reciprocal((2 * x.size(3)).to(f32));
}

/// Turns each token by its position's angles, or back by them.
Pair turned(const Pair& x, const In& table, const Tile& position, bool back) {
  const Shape tile = x.first.shape();
  const auto load = [&](int which) {
    return table.select(1, which).load({position, 0}, {tile[0], tile[2]}).reshape({tile[0], 1, tile[2]});
  };
  const Tile known = ((position >= 0) & (position < table.size(0))).reshape({tile[0], 1, 1});
  const Tile cosine = where(known, load(0), std::numeric_limits<float>::quiet_NaN());
  const Tile sine = back ? -load(1) : load(1);
  return {x.first * cosine - x.second * sine, x.second * cosine + x.first * sine};
}

void rope_kernel(const In& x, const In& table, const In& positions, const Out& out, bool back,
                 const Shape& tile, int warps) {
  for (const auto [token, head] : tiles(x.size(0), tile[0], x.size(1), tile[1]).warps(warps)) {
    const Indices origin{token, head, 0};
    store_halves(out, origin,
                 turned(load_halves(x, origin, tile), table, positions.load({token}, {tile[0]}), back));
  }
}

void norm_rope_kernel(const In& x, const In& weight, const In& table, const In& positions, const Out& out,
                      const Scalar& epsilon, const Shape& tile, int warps) {
  for (const auto [token, head] : tiles(x.size(0), tile[0], x.size(1), tile[1]).warps(warps)) {
    const Indices origin{token, head, 0};
    const Pair value = load_halves(x, origin, tile);
    // The norm's factor commutes with the rotation, whose loads need not wait for it.
    const Pair rotated = turned(times(value, load_gain(weight, tile)), table,
                                positions.load({token}, {tile[0]}), /*back=*/false);
    store_halves(out, origin, times(rotated, rsqrt(head_mean(value, value, x) + epsilon)));
  }
}

void norm_rope_backward_kernel(const In& dout, const In& x, const In& weight, const In& table,
                               const In& positions, const Out& dx, const Out& dweight_shares,
                               const Scalar& epsilon, const Shape& tile, int warps) {
  const Scalar shares = dweight_shares.size(0);
  for (const std::array<Scalar, 2> instance : grid(shares, dweight_shares.size(1)).warps(warps)) {
    const Share tokens{instance[0], shares, x.size(0), tile[0]};
    const Scalar head = instance[1] * tile[1];
    const Pair gain = load_gain(weight, tile);
    Pair dweight{zeros(tile), zeros(tile)};
    tokens.for_each(/*load_ahead=*/true, [&](const Scalar& token) {
      const Indices origin{token, head, 0};
      const Pair value = load_halves(x, origin, tile);
      const Pair dy =
          turned(load_halves(dout, origin, tile), table, positions.load({token}, {tile[0]}), /*back=*/true);
      const Tile inverse_rms = rsqrt(head_mean(value, value, x) + epsilon);
      const Pair normed = times(value, inverse_rms);
      const Pair dnormed = times(dy, gain);
      const Pair along = times(normed, head_mean(dnormed, normed, x));
      store_halves(dx, origin,
                   times({dnormed.first - along.first, dnormed.second - along.second}, inverse_rms));
      dweight.first += dy.first * normed.first;
      dweight.second += dy.second * normed.second;
    });
    store_halves(dweight_shares, {instance[0], instance[1], 0},
                 {sum(sum(dweight.first, 1), 0), sum(sum(dweight.second, 1), 0)});
  }
}

/// Calls `operate` with the best tile of half heads, and its warps.
void run_over_heads(const char* name, const tune::Tensors& inputs, const tune::Tensors& outputs,
                    int64_t per_thread,
                    const std::function<void(const Shape&, int, const tune::Tensors&)>& operate) {
  const Tensor& x = inputs.front();
  run_with_best_tile({name, {x.size(1), x.size(2)}, {x.size(0)}, inputs, outputs},
                     whole_row_tile(x.device(), x.size(2) / 2, per_thread),
                     [&](const RowTile& rows, const tune::Tensors& to) {
                       // As many of a token's heads as divide their number, since they share its angles.
                       const int64_t heads = std::gcd(rows.rows, x.size(1));
                       operate({rows.rows / heads, heads, rows.columns}, rows.warps, to);
                     });
}

Tensor halves(const Tensor& x) {
  Shape shape = x.shape();
  shape.back() /= 2;
  shape.insert(shape.end() - 1, 2);
  return x.reshape(shape);
}

void turn(const Tensor& x, const Rotation& rotation, const Tensor& out, bool back) {
  run_over_heads(
      "rope", {x}, {out}, /*per_thread=*/16, [&](const Shape& tile, int warps, const tune::Tensors& to) {
        launch(rope_kernel, halves(x), rotation.table, rotation.positions, halves(to[0]), back, tile, warps);
      });
}

void check_rotation(Check& check, const std::string& name, const Tensor& x, const Rotation& rotation) {
  check.floats(name, x, {Check::kAny, Check::kAny, Check::kAny});
  if (x.size(2) % 2 != 0) {
    throw ShapeError(
        check.message(absl::StrCat(name, " has shape ", to_string(x.shape()), ", needs an even head size")));
  }
  check.tensor("table", rotation.table, {Check::kAny, 2, x.size(2) / 2}, f32);
  check.tensor("positions", rotation.positions, {x.size(0)}, i32);
}

}  // namespace

Tensor rope(const Tensor& x, const Rotation& rotation) {
  Check check("rope");
  check_rotation(check, "x", x, rotation);
  Tensor out = Tensor::empty_like(x);
  turn(x, rotation, out, /*back=*/false);
  return out;
}

void rope_backward(const Tensor& dout, const Rotation& rotation, const Tensor& dx) {
  Check check("rope_backward");
  check_rotation(check, "dout", dout, rotation);
  check.tensor("dx", dx, dout.shape(), dout.dtype());
  turn(dout, rotation, dx, /*back=*/true);
}

Tensor norm_rope(const Tensor& x, const Tensor& weight, float epsilon, const Rotation& rotation) {
  Check check("norm_rope");
  check_rotation(check, "x", x, rotation);
  check.floats("weight", weight, {x.size(2)});
  check.positive("epsilon", epsilon);
  Tensor out = Tensor::empty_like(x);
  const auto operate = [&](const Shape& tile, int warps, const tune::Tensors& to) {
    launch(norm_rope_kernel, halves(x), halves(weight), rotation.table, rotation.positions, halves(to[0]),
           epsilon, tile, warps);
  };
  run_over_heads("norm_rope", {x}, {out}, /*per_thread=*/16, operate);
  return out;
}

void norm_rope_backward(const Tensor& dout, const Tensor& x, const Tensor& weight, float epsilon,
                        const Rotation& rotation, const Tensor& dx, const Destination& dweight) {
  Check check("norm_rope_backward");
  check_rotation(check, "x", x, rotation);
  const int64_t head_size = x.size(2);
  check.tensor("dout", dout, x.shape(), x.dtype());
  check.tensor("dx", dx, x.shape(), x.dtype());
  check.floats("weight", weight, {head_size});
  if (dweight.wanted()) check.floats("dweight", dweight.tensor, {head_size});
  check.positive("epsilon", epsilon);

  const auto operate = [&](const Shape& tile, int warps, const tune::Tensors& to) {
    const int64_t groups = x.size(1) / tile[1];
    const int64_t instances = share_count(x.device(), ceil_div(x.size(0), tile[0]) * groups, warps);
    const int64_t shares = std::max<int64_t>(instances / std::max<int64_t>(groups, 1), 1);
    const Tensor partials = Tensor::empty({shares, groups, head_size}, f32, x.device());
    launch(norm_rope_backward_kernel, halves(dout), halves(x), halves(weight), rotation.table,
           rotation.positions, halves(to[0]), halves(partials), epsilon, tile, warps);
    sum_leading(partials.reshape({shares * groups, head_size}), {to[1], dweight.accumulate});
  };
  run_over_heads("norm_rope_backward", {x, dout}, {dx, dweight.tensor}, /*per_thread=*/8, operate);
}

}  // namespace weft::ops
