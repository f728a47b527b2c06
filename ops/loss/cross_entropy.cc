#include "weft/ops/loss/cross_entropy.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <numbers>
#include <optional>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/ops/loss/head_part.h"
#include "weft/ops/loss/log_probs.h"
#include "weft/ops/matmul/matmul.h"
#include "weft/ops/moe/activations.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

/// Logits for each thread of a GPU, and so for each warp.
constexpr int64_t kPerThread = 32;
constexpr int64_t kPerWarp = 32 * kPerThread;

/// For every logit. It has a quarter of the instructions of `exp`, and is less exact only far below zero,
/// where a probability is negligible.
Tile quick_exp(const Tile& x) { return exp2(x * std::numbers::log2e); }

/// The options that a kernel is compiled for.
struct LossShape {
  explicit LossShape(const CrossEntropyOptions& options)
      : smoothing(options.label_smoothing), cap(options.soft_cap) {}

  [[nodiscard]] Tile capped(const Tile& logits) const {
    return cap > 0 ? SoftCap{cap}(logits.to(f32)) : logits;
  }
  bool operator==(const LossShape&) const = default;

  float smoothing;
  float cap;
};

/// Each is [rows, 1].
struct RowSummary {
  Tile peak;
  Tile mass;   ///< Σ exp(logit - peak)
  Tile total;  ///< Σ logit
};

/// Each part of a tile's row keeps its own running summary, so warps meet only once, at the end.
RowSummary summarize(const InOut& logits, const Scalar& row, const LossShape& loss, const RowTile& tile) {
  const int64_t parts = ceil_div(tile.columns, kPerWarp);
  const Shape per_part{tile.rows * parts, 1};
  const auto in_parts = [&](const Tile& x) { return x.reshape({tile.rows * parts, tile.columns / parts}); };
  const auto by_row = [&](const Tile& x) { return x.reshape({tile.rows, parts}); };
  // The peak starts finite, so that a part of only -inf adds zeros rather than NaN.
  Tile peak = full(per_part, std::numeric_limits<float>::lowest());
  Tile mass = zeros(per_part);
  Tile total = zeros(per_part);
  for (const Scalar column : range(0, logits.size(1), tile.columns)) {
    Tile z = logits.load({row, column}, tile.shape(), -kInfinity).to(f32);
    if (loss.cap > 0) z = where(column + iota(tile.columns) < logits.size(1), loss.capped(z), -kInfinity);
    const Tile new_peak = maximum(peak, max(in_parts(z), 1));
    mass = mass * exp(peak - new_peak) + sum(quick_exp(in_parts(z) - new_peak), 1);
    peak = new_peak;
    total += sum(in_parts(where(column + iota(tile.columns) < logits.size(1), z, 0)), 1);
  }
  const Tile row_peak = max(by_row(peak), 1);
  return {row_peak, sum(by_row(mass) * exp(by_row(peak) - row_peak), 1), sum(by_row(total), 1)};
}

/// A tile's rows of logits, which may be only some columns of the vocabulary.
struct Rows {
  Scalar row;
  Scalar vocabulary;
  Tile ignored;
  Tile label;   ///< As a column of the logits.
  Tile target;  ///< The label's logit, or NaN if it is no id.
  RowSummary summary;
};

/// Gives each row's cost. With a `scale` for each row, a second pass replaces the logits by their gradient.
void finish(const Rows& rows, const InOut& logits, const std::optional<In>& scale, const Out& costs,
            const LossShape& loss, const RowTile& tile) {
  const float smoothing = loss.smoothing;
  const auto& [row, vocabulary, ignored, label, target, summary] = rows;
  const Scalar uniform = smoothing / vocabulary.to(f32);
  Tile expected_logit = (1 - smoothing) * target;
  if (smoothing > 0) expected_logit += uniform * summary.total;
  costs.store({row},
              where(ignored, 0, log(summary.mass) + (summary.peak - expected_logit)).reshape({tile.rows}));

  if (!scale) return;
  const Tile factor = where(is_nan(target), kNan, scale->load({row}, {tile.rows}).column());
  const Tile inverse_mass = reciprocal(summary.mass);
  const Scalar count = ceil_div(logits.size(1), tile.columns);
  // Backwards, since the cache is surest to hold what was read last.
  for (const Scalar i : range(count)) {
    const Scalar column = (count - 1 - i) * tile.columns;
    const Tile z = loss.capped(logits.load({row, column}, tile.shape()));
    const Tile p = quick_exp(z - summary.peak) * inverse_mass;
    const Tile wanted = where(iota(tile.columns) == label - column, uniform + (1 - smoothing), uniform);
    Tile gradient = (p - wanted) * factor;
    if (loss.cap > 0) gradient *= 1 - z * z * (1 / (loss.cap * loss.cap));
    logits.store({row, column}, where(ignored, 0, gradient));
  }
}

void cross_entropy_kernel(const InOut& logits, const In& labels, const std::optional<In>& scale,
                          const Out& costs, const Scalar& ignore_index, const LossShape& loss,
                          const RowTile& tile) {
  for (const Scalar row : tiles(logits.size(0), tile.rows).warps(tile.warps)) {
    const Tile label = labels.load({row}, {tile.rows}).column();
    const Tile target = loss.capped(logits.at({(row + iota(tile.rows)).column(), label}, kNan));
    finish({row, logits.size(1), label == ignore_index, label, target, summarize(logits, row, loss, tile)},
           logits, scale, costs, loss, tile);
  }
}

/// What a part of the vocabulary tells the others of each row. A label that it lacks has the logit 0.
enum Field : uint8_t { kPeak, kMass, kTotal, kTarget, kFields };

void summarize_part_kernel(const InOut& logits, const In& labels, const Scalar& first, const Out& fields,
                           const LossShape& loss, const RowTile& tile) {
  for (const Scalar row : tiles(logits.size(0), tile.rows).warps(tile.warps)) {
    const Tile label = labels.load({row}, {tile.rows}).column() - first;
    const RowSummary summary = summarize(logits, row, loss, tile);
    fields.store({row, int{kPeak}}, summary.peak);
    fields.store({row, int{kMass}}, summary.mass);
    fields.store({row, int{kTotal}}, summary.total);
    fields.store({row, int{kTarget}}, loss.capped(logits.at({(row + iota(tile.rows)).column(), label})));
  }
}

void finish_part_kernel(const InOut& logits, const In& labels, const In& fields,
                        const std::optional<In>& scale, const Out& costs, const Scalar& first,
                        const Scalar& vocabulary, const Scalar& ignore_index, const LossShape& loss,
                        const RowTile& tile) {
  const Shape per_row{tile.rows, 1};
  for (const Scalar row : tiles(logits.size(0), tile.rows).warps(tile.warps)) {
    RowSummary all{full(per_row, std::numeric_limits<float>::lowest()), zeros(per_row), zeros(per_row)};
    Tile target = zeros(per_row);
    for (const Scalar part : range(fields.size(0))) {
      const auto field = [&](int which) { return fields[part].load({row, which}, per_row); };
      const Tile peak = maximum(all.peak, field(kPeak));
      all.mass = all.mass * exp(all.peak - peak) + field(kMass) * exp(field(kPeak) - peak);
      all.peak = peak;
      all.total += field(kTotal);
      target += field(kTarget);
    }
    const Tile label = labels.load({row}, {tile.rows}).column();
    finish({row, vocabulary, label == ignore_index, label - first,
            where((label >= 0) & (label < vocabulary), target, kNan), all},
           logits, scale, costs, loss, tile);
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

void check_loss_shape(const Check& check, const CrossEntropyOptions& options) {
  check.within("label_smoothing", options.label_smoothing, 0, 1);
  if (options.soft_cap != 0) check.positive("soft_cap", options.soft_cap);
}

void check_head(Check& check, const Tensor& hidden, const Tensor& weight, const Tensor& labels,
                const CrossEntropyOptions& options) {
  check.floats("hidden", hidden, {Check::kAny, Check::kAny});
  check.tensor("weight", weight, {Check::kAny, hidden.size(1)}, hidden.dtype());
  check.tensor("labels", labels, {hidden.size(0)}, i32);
  if (weight.size(0) == 0) throw ShapeError(check.message("weight has no rows, needs one for each token id"));
  check_loss_shape(check, options);
  if (options.chunk_rows < 0) {
    throw ValueError(
        check.message(absl::StrCat("chunk_rows is ", options.chunk_rows, ", needs to be 0 or more")));
  }
}

/// As `cross_entropy_in_place`, with a `scale` for each row.
void whole_in_place(const Tensor& logits, const Tensor& labels, const Tensor& scale, const Tensor& costs,
                    const CrossEntropyOptions& options) {
  launch(cross_entropy_kernel, logits, labels, scale, costs, options.ignore_index, LossShape(options),
         logit_tile(logits.device(), logits.size(1)));
}

/// The same for one part of the vocabulary.
void part_in_place(const Tensor& padded, const Tensor& labels, const Tensor& scale, const Tensor& costs,
                   const CrossEntropyOptions& options, const VocabularyPart& part) {
  const int64_t columns = std::clamp<int64_t>(part.vocabulary - part.first, 0, padded.size(1));
  const Tensor logits = padded.slice(1, 0, columns);
  const RowTile tile = logit_tile(padded.device(), padded.size(1));
  const Tensor fields = Tensor::empty({logits.size(0), kFields}, f32, logits.device());
  launch(summarize_part_kernel, logits, labels, part.first, fields, LossShape(options), tile);
  launch(finish_part_kernel, logits, labels, part.gather(fields), scale, costs, part.first, part.vocabulary,
         options.ignore_index, LossShape(options), tile);
  if (scale.defined() && columns < padded.size(1)) fill(padded.slice(1, columns, padded.size(1)), 0);
}

/// All absent when only the loss is wanted.
struct HeadGradients {
  Tensor scale;  ///< f32 [T]
  Tensor dhidden;
  Destination dweight;
};

HeadGradients prepare_gradients(Check& check, const Tensor& hidden, const Tensor& weight, const Tensor& scale,
                                const Destination& dweight) {
  if (dweight.wanted()) check.floats("dweight", dweight.tensor, weight.shape());
  return {scale, Tensor::empty_like(hidden), dweight};
}

/// One number, as that of each label.
Tensor scale_of_rows(Check& check, const Tensor& scale, const Tensor& labels) {
  return check.number("scale", scale).broadcast(labels.shape());
}

/// Gives each row's cost.
Tensor run_chunks(const Tensor& hidden, const Tensor& weight, const Tensor& labels,
                  const CrossEntropyOptions& options, HeadGradients gradients,
                  const VocabularyPart* part = nullptr) {
  const Device device = hidden.device();
  const int64_t tokens = hidden.size(0);
  const int64_t vocabulary = weight.size(0);
  const int64_t chunk =
      std::min(tokens, options.chunk_rows > 0 ? options.chunk_rows : default_chunk_rows(weight));
  // Padding keeps the rows aligned for any vocabulary.
  const Tensor buffer =
      Tensor::empty({chunk, round_up(vocabulary, 64)}, hidden.dtype(), device).slice(1, 0, vocabulary);
  Tensor costs = Tensor::empty({tokens}, f32, device);
  for (int64_t begin = 0; begin < tokens; begin += chunk) {
    const int64_t end = std::min(begin + chunk, tokens);
    const Tensor rows = hidden.slice(0, begin, end);
    const Tensor logits = buffer.slice(0, 0, end - begin);
    matmul_into(rows, weight.transposed(), {logits});
    const Tensor targets = labels.slice(0, begin, end);
    const Tensor scale = gradients.scale.defined() ? gradients.scale.slice(0, begin, end) : Tensor();
    if (part != nullptr) {
      part_in_place(logits, targets, scale, costs.slice(0, begin, end), options, *part);
    } else {
      whole_in_place(logits, targets, scale, costs.slice(0, begin, end), options);
    }
    if (gradients.dhidden.defined()) matmul_into(logits, weight, {gradients.dhidden.slice(0, begin, end)});
    if (gradients.dweight.wanted()) matmul_into(logits.transposed(), rows, gradients.dweight);
    gradients.dweight.accumulate = true;
  }
  if (gradients.dweight.wanted() && !gradients.dweight.accumulate) fill(gradients.dweight.tensor, 0);
  return costs;
}

Tensor total_cost(const Tensor& costs) {
  Tensor loss_sum = Tensor::empty({}, f32, costs.device());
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
  check_loss_shape(check, options);
  whole_in_place(logits, labels, scale.defined() ? scale_of_rows(check, scale, labels) : Tensor(), costs,
                 options);
}

Tensor head_cross_entropy(const Tensor& hidden, const Tensor& weight, const Tensor& labels,
                          const CrossEntropyOptions& options) {
  Check check("head_cross_entropy");
  check_head(check, hidden, weight, labels, options);
  return total_cost(run_chunks(hidden, weight, labels, options, {}));
}

CrossEntropyResult head_cross_entropy_with_gradients(const Tensor& hidden, const Tensor& weight,
                                                     const Tensor& labels, const Tensor& scale,
                                                     const Destination& dweight,
                                                     const CrossEntropyOptions& options) {
  Check check("head_cross_entropy_with_gradients");
  check_head(check, hidden, weight, labels, options);
  const HeadGradients gradients =
      prepare_gradients(check, hidden, weight, scale_of_rows(check, scale, labels), dweight);
  return {total_cost(run_chunks(hidden, weight, labels, options, gradients)), gradients.dhidden};
}

CrossEntropyResult head_part_cross_entropy(const Tensor& hidden, const Tensor& weight,
                                           const VocabularyPart& part, const Tensor& labels,
                                           const Tensor& scale, const Destination& dweight,
                                           const CrossEntropyOptions& options) {
  Check check("head_part_cross_entropy");
  check_head(check, hidden, weight, labels, options);
  check.within("first", static_cast<double>(part.first), 0, INT32_MAX);
  check.positive("vocabulary", static_cast<double>(part.vocabulary));
  const HeadGradients gradients =
      scale.defined() ? prepare_gradients(check, hidden, weight, scale_of_rows(check, scale, labels), dweight)
                      : HeadGradients{};
  return {total_cost(run_chunks(hidden, weight, labels, options, gradients, &part)), gradients.dhidden};
}

Tensor head_log_probs(const Tensor& hidden, const Tensor& weight, const Tensor& targets,
                      const CrossEntropyOptions& options, const VocabularyPart* part) {
  Check check("token_log_probs");
  check_head(check, hidden, weight, targets, options);
  return scale(run_chunks(hidden, weight, targets, options, {}, part), -1);
}

Tensor head_log_probs_backward(const Tensor& dout, const Tensor& hidden, const Tensor& weight,
                               const Tensor& targets, const Destination& dweight,
                               const CrossEntropyOptions& options, const VocabularyPart* part) {
  Check check("token_log_probs");
  check_head(check, hidden, weight, targets, options);
  check.tensor("dout", dout, targets.shape(), f32);
  const HeadGradients gradients = prepare_gradients(check, hidden, weight, scale(dout, -1), dweight);
  run_chunks(hidden, weight, targets, options, gradients, part);
  return gradients.dhidden;
}

}  // namespace weft::ops
