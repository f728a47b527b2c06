#include "weft/ops/hybrid/compressor.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <limits>

#include "weft/dsl/error.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

// The kernels see values and gates as [T, blocks, c], and the bias as [ratio, blocks, c]. An entry has
// blocks · ratio slots. Its tile has a row for each entry, so the softmax needs no exchange between threads.

/// One slot of several entries.
struct Slot {
  Scalar block;
  Scalar place;
  Tile tokens;

  Slot(const Scalar& number, const Tile& starts, const Tile& positions, const In& bias,
       const std::optional<In>& valid)
      : block(number / bias.size(0)),
        place(number % bias.size(0)),
        tokens(pooled_token(starts, positions, number - (bias.size(1) - 1) * bias.size(0), valid)) {}

  [[nodiscard]] Tile load(const In& x, const Scalar& column, const RowTile& tile) const {
    return x.select(1, block).load({tokens, column}, tile.shape());
  }
  [[nodiscard]] Tile logits(const In& gates, const In& bias, const Scalar& column,
                            const RowTile& tile) const {
    return where(tokens.column() >= 0,
                 load(gates, column, tile) + bias[place][block].load({column}, {tile.columns}), -kInfinity);
  }
};

void compress_kernel(const In& values, const In& gates, const In& bias, const std::optional<In>& valid,
                     const In& starts, const In& positions, const Out& out, const Out& log_sum,
                     const RowTile& tile) {
  for (const auto [entry, column] : tiles(out.size(0), tile.rows, out.size(1), tile.columns)) {
    const Tile start = starts.load({entry}, {tile.rows}, -1);
    const Tile position = positions.load({entry}, {tile.rows});
    Tile top = full(tile.shape(), std::numeric_limits<float>::lowest());
    Tile total = zeros(tile.shape());
    Tile acc = zeros(tile.shape());
    for (const Scalar number : range(bias.size(0) * bias.size(1))) {
      const Slot slot(number, start, position, bias, valid);
      const Tile logits = slot.logits(gates, bias, column, tile);
      const Tile new_top = maximum(top, logits);
      const Tile shrink = exp(top - new_top);
      const Tile weight = exp(logits - new_top);
      top = new_top;
      total = total * shrink + weight;
      acc = acc * shrink + weight * slot.load(values, column, tile);
    }
    // The largest logit adds 1, so this changes only an entry that pools nothing.
    total = maximum(total, 1.0F);
    out.store({entry, column}, acc / total);
    log_sum.store({entry, column}, top + log(total));
  }
}

/// An instance takes one slot of a share of the entries, since they have one row of the bias in common.
void compress_backward_kernel(const In& dout, const In& values, const In& gates, const In& bias,
                              const std::optional<In>& valid, const In& starts, const In& positions,
                              const In& out, const In& log_sum, const Out& dvalues, const Out& dgates,
                              const Out& dbias_shares, const RowTile& tile) {
  const Scalar shares = dbias_shares.size(0);
  for (const std::array<Scalar, 3> instance :
       grid(shares, bias.size(0) * bias.size(1), ceil_div(out.size(1), tile.columns))) {
    const Scalar& number = instance[1];
    const Scalar column = instance[2] * tile.columns;
    Tile dbias = zeros(tile.shape());
    Share{instance[0], shares, out.size(0), tile.rows}.for_each(false, [&](const Scalar& entry) {
      const Slot slot(number, starts.load({entry}, {tile.rows}, -1), positions.load({entry}, {tile.rows}),
                      bias, valid);
      const auto of_entry = [&](const In& x) { return x.load({entry, column}, tile.shape()); };
      const Tile dvalue = exp(slot.logits(gates, bias, column, tile) - of_entry(log_sum)) * of_entry(dout);
      const Tile dgate = dvalue * (slot.load(values, column, tile) - of_entry(out));
      dvalues.select(1, slot.block).store({slot.tokens, column}, dvalue);
      dgates.select(1, slot.block).store({slot.tokens, column}, dgate);
      dbias += dgate;
    });
    dbias_shares[instance[0]]
        .select(1, number / bias.size(0))
        .store({number % bias.size(0), column}, sum(dbias, 0));
  }
}

/// Gives c.
int64_t check_inputs(Check& check, const CompressorInput& in, const Tokens& tokens, const Entries& entries) {
  check_tokens(check, tokens);
  const Compression& compression = entries.compression;
  check.floats("values", in.values, {tokens.layout.tokens(), Check::kAny});
  check.tensor("gates", in.gates, in.values.shape(), in.values.dtype());
  check.floats("bias", in.bias, {compression.ratio, in.values.size(1)});
  check.tensor("entries", entries.starts, {tokens.layout.tokens() / compression.ratio}, i32);
  if (in.values.size(1) % compression.blocks() != 0) {
    throw ShapeError(check.message(
        absl::StrCat("values has shape ", to_string(in.values.shape()), ", needs an even width to overlap")));
  }
  return in.values.size(1) / compression.blocks();
}

Tensor by_block(const Tensor& x, const Entries& entries) {
  const int64_t blocks = entries.compression.blocks();
  return x.reshape({x.size(0), blocks, x.size(1) / blocks});
}

}  // namespace

Pooled compress(const CompressorInput& in, const Tokens& tokens, const Entries& entries) {
  Check check("compress");
  const Shape shape{entries.count(), check_inputs(check, in, tokens, entries)};
  const Device device = in.values.device();
  Pooled pooled{Tensor::empty(shape, f32, device), Tensor::empty(shape, f32, device)};
  launch(compress_kernel, by_block(in.values, entries), by_block(in.gates, entries),
         by_block(in.bias, entries), tokens.valid, entries.starts, entries.positions, pooled.out,
         pooled.log_sum, row_tile(device, shape[1], /*per_thread=*/4));
  return pooled;
}

CompressorGradients compress_backward(const Tensor& dout, const CompressorInput& in, const Pooled& pooled,
                                      const Tokens& tokens, const Entries& entries,
                                      const Destination& dbias) {
  Check check("compress_backward");
  const Shape shape{entries.count(), check_inputs(check, in, tokens, entries)};
  check.floats("dout", dout, shape);
  check.tensor("out", pooled.out, shape, f32);
  check.tensor("log_sum", pooled.log_sum, shape, f32);
  if (dbias.wanted()) check.floats("dbias", dbias.tensor, in.bias.shape());

  const Device device = dout.device();
  const RowTile tile = row_tile(device, shape[1], /*per_thread=*/8);
  const int64_t ratio = entries.compression.ratio;
  const int64_t shares = ceil_div(share_count(device, ceil_div(shape[0], tile.rows) * ratio), ratio);
  const Tensor partials = Tensor::empty({shares, ratio, entries.compression.blocks(), shape[1]}, f32, device);
  // The kernel writes only the tokens that some entry pools.
  CompressorGradients gradients{Tensor::zeros(in.values.shape(), in.values.dtype(), device),
                                Tensor::zeros(in.values.shape(), in.values.dtype(), device)};
  launch(compress_backward_kernel, dout, by_block(in.values, entries), by_block(in.gates, entries),
         by_block(in.bias, entries), tokens.valid, entries.starts, entries.positions, pooled.out,
         pooled.log_sum, by_block(gradients.values, entries), by_block(gradients.gates, entries), partials,
         tile);
  sum_leading(partials.reshape({shares, ratio, in.bias.size(1)}), dbias);
  return gradients;
}

}  // namespace weft::ops
