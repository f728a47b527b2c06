#include "weft/ops/loss/cross_entropy.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <optional>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/ops/matmul/matmul.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// Logits for each thread of a GPU, and so for each warp.
constexpr int64_t kPerThread = 32;
constexpr int64_t kPerWarp = 32 * kPerThread;

/// Each is [rows, 1].
struct RowSummary {
  Tile peak;
  Tile mass;   ///< Σ exp(logit - peak)
  Tile total;  ///< Σ logit
};

/// Each part of a tile's row keeps its own running summary, so warps meet only once, at the end.
RowSummary summarize(const InOut& logits, const Scalar& row, const RowTile& tile) {
  const int64_t parts = ceil_div(tile.columns, kPerWarp);
  const Shape per_part{tile.rows * parts, 1};
  const auto in_parts = [&](const Tile& x) { return x.reshape({tile.rows * parts, tile.columns / parts}); };
  const auto by_row = [&](const Tile& x) { return x.reshape({tile.rows, parts}); };
  // The peak starts finite, so that a part of only -inf adds zeros rather than NaN.
  Tile peak = full(per_part, std::numeric_limits<float>::lowest());
  Tile mass = zeros(per_part);
  Tile total = zeros(per_part);
  for (const Scalar column : range(0, logits.size(1), tile.columns)) {
    const Tile z = logits.load({row, column}, tile.shape(), -kInfinity).to(f32);
    const Tile new_peak = maximum(peak, max(in_parts(z), 1));
    mass = mass * exp(peak - new_peak) + sum(exp(in_parts(z) - new_peak), 1);
    peak = new_peak;
    total += sum(in_parts(where(column + iota(tile.columns) < logits.size(1), z, 0)), 1);
  }
  const Tile row_peak = max(by_row(peak), 1);
  return {row_peak, sum(by_row(mass) * exp(by_row(peak) - row_peak), 1), sum(by_row(total), 1)};
}

/// Gives each row's cost. With a `scale`, a second pass replaces the logits by their gradient.
void cross_entropy_kernel(const InOut& logits, const In& labels, const std::optional<In>& scale,
                          const Out& costs, const Scalar& ignore_index, float smoothing,
                          const RowTile& tile) {
  const Scalar vocabulary = logits.size(1);
  for (const Scalar row : tiles(logits.size(0), tile.rows).warps(tile.warps)) {
    const Tile label = labels.load({row}, {tile.rows}).column();
    const Tile ignored = label == ignore_index;
    const Tile target = logits.at({(row + iota(tile.rows)).column(), label}, kNan);
    const RowSummary summary = summarize(logits, row, tile);
    const Scalar uniform = smoothing / vocabulary.to(f32);
    Tile expected_logit = (1 - smoothing) * target;
    if (smoothing > 0) expected_logit += uniform * summary.total;
    costs.store({row},
                where(ignored, 0, log(summary.mass) + (summary.peak - expected_logit)).reshape({tile.rows}));

    if (!scale) continue;
    const Tile factor = where(is_nan(target), kNan, scale->at({0}));
    const Tile inverse_mass = reciprocal(summary.mass);
    const Scalar count = ceil_div(vocabulary, tile.columns);
    // Backwards, since the cache is surest to hold what was read last.
    for (const Scalar i : range(count)) {
      const Scalar column = (count - 1 - i) * tile.columns;
      const Tile p = exp(logits.load({row, column}, tile.shape()) - summary.peak) * inverse_mass;
      const Tile wanted = where(iota(tile.columns) == label - column, uniform + (1 - smoothing), uniform);
      logits.store({row, column}, where(ignored, 0, (p - wanted) * factor));
    }
  }
}

/// A GPU gives a long row its largest block. Few rows are then under way at once, so the second pass
/// finds them in the L2 cache.
RowTile logit_tile(Device device, int64_t vocabulary) {
  if (!device.is_cuda()) return row_tile(device, vocabulary, kPerThread);
  return whole_row_tile(device, std::min(vocabulary, 16 * kPerWarp), kPerThread);
}

/// Each chunk reads the weight and updates its gradient, so chunks are as long as a fixed budget allows.
int64_t default_chunk_rows(const Tensor& weight) {
  constexpr int64_t kMinRows = 256;
  const int64_t budget = int64_t{weight.device().is_cuda() ? 512 : 32} << 20;
  const int64_t rows = std::max(budget / (weight.size(0) * size_of(weight.dtype())), kMinRows);
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rows)));
}

void check_head(Check& check, const Tensor& hidden, const Tensor& weight, const Tensor& labels,
                const CrossEntropyOptions& options) {
  check.floats("hidden", hidden, {Check::kAny, Check::kAny});
  check.tensor("weight", weight, {Check::kAny, hidden.size(1)}, hidden.dtype());
  check.tensor("labels", labels, {hidden.size(0)}, i32);
  if (weight.size(0) == 0) throw ShapeError(check.message("weight has no rows, needs one for each token id"));
  check.within("label_smoothing", options.label_smoothing, 0, 1);
  if (options.chunk_rows < 0) {
    throw ValueError(
        check.message(absl::StrCat("chunk_rows is ", options.chunk_rows, ", needs to be 0 or more")));
  }
}

/// All absent when only the loss is wanted.
struct HeadGradients {
  Tensor scale;
  Tensor dhidden;
  Destination dweight;
};

Tensor run_chunks(const Tensor& hidden, const Tensor& weight, const Tensor& labels,
                  const CrossEntropyOptions& options, HeadGradients gradients) {
  const Device device = hidden.device();
  const int64_t tokens = hidden.size(0);
  const int64_t vocabulary = weight.size(0);
  const int64_t chunk =
      std::min(tokens, options.chunk_rows > 0 ? options.chunk_rows : default_chunk_rows(weight));
  // Padding keeps the rows aligned for any vocabulary.
  const Tensor buffer =
      Tensor::empty({chunk, round_up(vocabulary, 64)}, hidden.dtype(), device).slice(1, 0, vocabulary);
  const Tensor costs = Tensor::empty({tokens}, f32, device);
  for (int64_t begin = 0; begin < tokens; begin += chunk) {
    const int64_t end = std::min(begin + chunk, tokens);
    const Tensor rows = hidden.slice(0, begin, end);
    const Tensor logits = buffer.slice(0, 0, end - begin);
    matmul_into(rows, weight.transposed(), {logits});
    cross_entropy_in_place(logits, labels.slice(0, begin, end), gradients.scale, costs.slice(0, begin, end),
                           options);
    if (gradients.dhidden.defined()) matmul_into(logits, weight, {gradients.dhidden.slice(0, begin, end)});
    if (gradients.dweight.wanted()) matmul_into(logits.transposed(), rows, gradients.dweight);
    gradients.dweight.accumulate = true;
  }
  if (gradients.dweight.wanted() && !gradients.dweight.accumulate) fill(gradients.dweight.tensor, 0);
  Tensor loss_sum = Tensor::empty({}, f32, device);
  sum_leading(costs, {loss_sum});
  return loss_sum;
}

}  // namespace

void cross_entropy_in_place(const Tensor& logits, const Tensor& labels, const Tensor& scale,
                            const Tensor& costs, const CrossEntropyOptions& options) {
  Check check("cross_entropy_in_place");
  check.floats("logits", logits, {Check::kAny, Check::kAny});
  check.tensor("labels", labels, {logits.size(0)}, i32);
  check.tensor("costs", costs, labels.shape(), f32);
  check.within("label_smoothing", options.label_smoothing, 0, 1);
  launch(cross_entropy_kernel, logits, labels, scale.defined() ? check.number("scale", scale) : Tensor(),
         costs, options.ignore_index, options.label_smoothing, logit_tile(logits.device(), logits.size(1)));
}

Tensor head_cross_entropy(const Tensor& hidden, const Tensor& weight, const Tensor& labels,
                          const CrossEntropyOptions& options) {
  Check check("head_cross_entropy");
  check_head(check, hidden, weight, labels, options);
  return run_chunks(hidden, weight, labels, options, {});
}

CrossEntropyResult head_cross_entropy_with_gradients(const Tensor& hidden, const Tensor& weight,
                                                     const Tensor& labels, const Tensor& scale,
                                                     const Destination& dweight,
                                                     const CrossEntropyOptions& options) {
  Check check("head_cross_entropy_with_gradients");
  check_head(check, hidden, weight, labels, options);
  if (dweight.wanted()) check.floats("dweight", dweight.tensor, weight.shape());
  const HeadGradients gradients{check.number("scale", scale),
                                Tensor::empty(hidden.shape(), hidden.dtype(), hidden.device()), dweight};
  return {run_chunks(hidden, weight, labels, options, gradients), gradients.dhidden};
}

}  // namespace weft::ops
