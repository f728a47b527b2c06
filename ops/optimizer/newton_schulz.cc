// Muon's orthogonalization. Each Newton-Schulz step is three batched GEMMs: A = X·Xᵀ, B = a·I + b·A + c·A²,
// and X = B·X. A and B are symmetric, so of two blocks that mirror each other only one is computed, and it is
// stored twice. The first step needs X over its norm, and divides A and B instead, which saves a pass over
// memory.
#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/ops/matmul/tiling.h"
#include "weft/ops/optimizer/muon.h"
#include "weft/ops/optimizer/operand_views.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

/// The three GEMMs of a step.
enum class Stage : uint8_t { gram, polynomial, update };

/// Keller Jordan's a, b and c.
constexpr std::array kQuintic{3.4445F, -4.775F, 2.0315F};

/// Keeps a matrix of zeros from becoming NaN.
Scalar inverse_norm(const Scalar& squares) { return 1 / maximum(sqrt(squares), 1e-7F); }

/// Each row of `x` is a matrix. `partials` is [tiles, rows].
void row_squares_kernel(const In& x, const Out& partials, int64_t extent) {
  for (const auto [row, tile] : grid(x.size(0), partials.size(0))) {
    const Tile value = x[row].load({tile * extent}, {extent});
    partials.store_at({tile, row}, sum(value * value));
  }
}

void normalize_kernel(const In& x, const In& squares, const Out& out, int64_t extent) {
  for (const auto [row, first] : tiles(x.size(0), 1, x.size(1), extent)) {
    out[row].store({first}, x[row].load({first}, {extent}) * inverse_norm(squares.at({row})));
  }
}

/// A symmetric result is cut into square blocks of whole tiles.
int64_t block_side(const GemmConfig& c) { return std::max(c.m, c.n); }

/// The tiles of the diagonal blocks, and of one of every two blocks that mirror each other. Those are the
/// first n·(n + 1) / 2 blocks along diagonals that wrap around.
Grid<StackTile> symmetric_tiles(const View& stack, const GemmConfig& c,
                                Location location = Location::current()) {
  const int64_t side = block_side(c);
  const int64_t down = side / c.m;
  const int64_t tiles_in_block = down * (side / c.n);
  const Scalar across = ceil_div(stack.size(1), side);
  const Scalar blocks = across * (across + 1) / 2;
  const auto decode = [=](const Scalar& i) {
    const Scalar block = i / tiles_in_block % blocks;
    const Scalar row = block % across;
    const Scalar column = (row + block / across) % across;
    return StackTile{i / tiles_in_block / blocks, row * side + i % down * c.m,
                     column * side + i % tiles_in_block / down * c.n};
  };
  const Scalar count = stack.size(0) * blocks * tiles_in_block;
  return Grid<StackTile>(count, count, decode, location).scheduled(c.schedule);
}

Tile stack_gemm(const In& a, const In& b, const StackTile& tile, const GemmConfig& c) {
  const auto& [matrix, m, n] = tile;
  Tile acc = zeros({c.m, c.n});
  for (Scalar k : range(0, a.size(2), c.k).pipelined(c.stages))
    acc = dot(a[matrix].load({m, k}, {c.m, c.k}), b[matrix].load({k, n}, {c.k, c.n}), acc);
  return acc;
}

void gemm_and_descend_kernel(const In& a, const In& b, const WeightsView& weights,
                             const std::optional<In>& skip, const In& coefficients, const GemmConfig& c) {
  for (const StackTile tile : stack_tiles(weights.values, c)) {
    const Tile direction = stack_gemm(a, b, tile, c).to(a.dtype());
    when(skip ? skip->at({0}) == 0 : Scalar(true), [&] {
      const int64_t width = std::min(c.slice, c.n);
      for (int64_t column = 0; column < c.n; column += width) {
        const Indices origin{tile.m, tile.n + column};
        const Tile updated = coefficients.at({0}) * weights.values[tile.index].load(origin, {c.m, width}) -
                             coefficients.at({1}) * direction.slice(1, column, width);
        weights.values[tile.index].store(origin, updated);
        if (weights.rounded) (*weights.rounded)[tile.index].store(origin, updated);
      }
    });
  }
}

/// One stage, for each matrix of the stacks. For the symmetric ones, `squares` has each X's squared norm,
/// which counts if `normalizes`.
void newton_schulz_kernel(const In& a, const In& b, const Out& out, const std::optional<In>& squares,
                          const Scalar& normalizes, Stage stage, const GemmConfig& c) {
  const bool symmetric = stage != Stage::update;
  for (const StackTile tile : symmetric ? symmetric_tiles(out, c) : stack_tiles(out, c)) {
    const auto& [matrix, m, n] = tile;
    const Scalar gain = squares ? where(normalizes, inverse_norm(squares->at({matrix})), 1.0F) : Scalar(1.0F);
    const Tile acc = stack_gemm(a, b, tile, c);
    const int64_t width = std::min(c.slice, c.n);
    for (int64_t column = 0; column < c.n; column += width) {
      Tile part = acc.slice(1, column, width);
      if (stage == Stage::gram) part *= gain * gain;
      if (stage == Stage::polynomial) {
        const Tile on_diagonal = iota(c.m).column() - iota(width) == n + column - m;
        part = gain * (where(on_diagonal, kQuintic[0], 0.0F) +
                       kQuintic[1] * a[matrix].load({m, n + column}, {c.m, width}) + kQuintic[2] * part);
      }
      const Tile rounded = part.to(out.dtype());
      out[matrix].store({m, n + column}, rounded);
      if (!symmetric) continue;
      when(m / block_side(c) != n / block_side(c),
           [&] { out[tile.index].store({tile.n + column, tile.m}, rounded.transposed()); });
    }
  }
}

/// f32 [matrices], for a matrix in each row.
Tensor squared_norms(const Tensor& rows) {
  const Device device = rows.device();
  const int64_t extent = tile_elements(device, /*per_thread=*/64);
  const Tensor partials = Tensor::empty({ceil_div(rows.size(1), extent), rows.size(0)}, f32, device);
  launch(row_squares_kernel, rows, partials, extent);
  Tensor squares = Tensor::empty({rows.size(0)}, f32, device);
  sum_leading(partials, {squares});
  return squares;
}

GemmConfig stage_config(Stage stage, const Tensor& a, const Tensor& b) {
  const DeviceInfo& device = a.device().info();
  // Square tiles waste less along the diagonal, and ping-pong hides a second store, or a short sum's only
  // one. Without TMA, which needs rows of whole vectors, it has too few registers for the addresses.
  const bool suits_tma = a.size(1) % 8 == 0 && a.size(2) % 8 == 0 && b.size(2) % 8 == 0;
  if (device.cuda_generation == 90 && is_half(a.dtype()) && suits_tma &&
      (stage != Stage::update || a.size(2) <= 1024)) {
    return {.m = 128, .n = 128, .k = 64, .stages = 6, .schedule = {.persistent = true, .ping_pong = true}};
  }
  return gemm_configs(device, {GemmKind::dense, a.dtype(), a.size(0) * a.size(1), b.size(2), a.size(2)})
      .front();
}

Tensor run_stage(Stage stage, const Tensor& a, const Tensor& b, const Tensor& squares = {},
                 bool normalizes = false) {
  Tensor out = Tensor::empty({a.size(0), a.size(1), b.size(2)}, a.dtype(), a.device());
  launch(newton_schulz_kernel, a, b, out, squares, normalizes, stage, stage_config(stage, a, b));
  return out;
}

}  // namespace

Tensor Factors::multiplied() const { return run_stage(Stage::update, left, right); }

void descend(const Weights& weights, const Factors& direction, const Tensor& skip,
             const Tensor& coefficients) {
  const auto& [a, b] = direction;
  Check check("descend");
  const auto [values, rounded] = flat(check, weights, weights.values.shape());
  check.tensor("coefficients", coefficients, {2}, f32);
  const Shape stack{a.size(0), a.size(1), b.size(2)};
  GemmConfig c = stage_config(Stage::update, a, b);
  c.slice = 32;
  launch(gemm_and_descend_kernel, a, b,
         Weights{values.reshape(stack), rounded.defined() ? rounded.reshape(stack) : Tensor()},
         skip.defined() ? check.number("the skip flag", skip) : Tensor(), coefficients, c);
}

Factors orthogonalize(Tensor stack, DType dtype) {
  Check check("orthogonalize");
  check.floats("stack", stack, {Check::kAny, Check::kAny, Check::kAny});
  if (check.flat("stack", stack).elements() == 0) {
    throw ShapeError(
        check.message("stack has shape " + weft::to_string(stack.shape()) + ", needs some elements"));
  }
  if (!is_float(dtype))
    throw DTypeError(check.message("dtype is " + weft::to_string(dtype) + ", needs a float"));

  const Device device = stack.device();
  const Shape as_rows{stack.size(0), -1};
  const Tensor squares = squared_norms(stack.reshape(as_rows));
  // f16 has too little range for a B that is divided by the norm.
  bool normalizes = stack.dtype() == dtype && dtype != f16;
  Tensor x = std::move(stack);
  if (!normalizes) {
    const Tensor given = std::exchange(x, Tensor::empty(x.shape(), dtype, device));
    launch(normalize_kernel, given.reshape(as_rows), squares, x.reshape(as_rows),
           tile_elements(device, /*per_thread=*/32));
  }
  // The Gram matrix is taken along the shorter side. It is symmetric, so a tall X needs no transposing.
  const bool is_tall = x.size(1) > x.size(2);
  constexpr int kSteps = 5;
  for (int step = 1;; ++step, normalizes = false) {
    const Tensor gram = run_stage(Stage::gram, is_tall ? x.transposed() : x, is_tall ? x : x.transposed(),
                                  squares, normalizes);
    const Tensor polynomial = run_stage(Stage::polynomial, gram, gram, squares, normalizes);
    const Factors next = is_tall ? Factors{x, polynomial} : Factors{polynomial, x};
    if (step == kSteps) return next;
    x = next.multiplied();
  }
}

}  // namespace weft::ops
