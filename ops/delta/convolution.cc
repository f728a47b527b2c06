#include "weft/ops/delta/convolution.h"

#include <algorithm>
#include <array>
#include <optional>

#include "weft/ops/check.h"
#include "weft/ops/delta/bands.h"
#include "weft/ops/elementwise/sum.h"

namespace weft::ops {
namespace {

using namespace dsl;

struct ConvolutionTile : RowTile {
  int64_t taps = 1;

  bool operator==(const ConvolutionTile&) const = default;
};

/// One instance's band of tokens and block of channels.
struct ChannelBlock {
  [[nodiscard]] Tile load(const In& view, const Operand& tokens) const {
    return view.select(1, group).load({tokens, channel}, tile.shape());
  }
  void store(const Out& view, const Operand& tokens, const Tile& values) const {
    view.select(1, group).store({tokens, channel}, values);
  }
  [[nodiscard]] Tile per_token(const In& view, const Scalar& first) const {
    return view.load({first}, {tile.rows}, -1).column();
  }

  /// Here and below, entry d of a list is for the input d tokens back.
  [[nodiscard]] Tiles weights(const In& weight) const {
    Tiles taps;
    for (int64_t d = 0; d < tile.taps; ++d)
      taps.push_back(weight[group].select(1, tile.taps - 1 - d).load({channel}, {tile.columns}));
    return taps;
  }
  [[nodiscard]] Tiles inputs(const In& x, const In& positions, const Scalar& first) const {
    const Tile position = per_token(positions, first);
    Tiles shifted;
    for (int64_t d = 0; d < tile.taps; ++d) shifted.push_back(where(position >= d, load(x, first - d), 0));
    return shifted;
  }

  Scalar band;
  Scalar group;
  Scalar channel;
  ConvolutionTile tile;
};

Grid<ChannelBlock> channel_blocks(const In& x, const ConvolutionTile& tile,
                                  Location location = Location::current()) {
  const Scalar groups = x.size(1);
  const Scalar blocks = ceil_div(x.size(2), tile.columns);
  const Scalar count = ceil_div(x.size(0), kBandTokens) * groups * blocks;
  const auto decode = [=](const Scalar& i) {
    return ChannelBlock{i / blocks / groups, i / blocks % groups, i % blocks * tile.columns, tile};
  };
  return {count, count, decode, location};
}

Tile weighted_sum(const Tiles& inputs, const Tiles& weights) {
  Tile total = inputs[0] * weights[0];
  for (size_t d = 1; d < inputs.size(); ++d) total += inputs[d] * weights[d];
  return total;
}

/// `history` is [slots·taps,groups,width].
void convolution_kernel(const In& x, const In& weight, const In& positions, const std::optional<In>& history,
                        const std::optional<In>& slots, const std::optional<In>& text_positions,
                        const Out& out, const ConvolutionTile& tile) {
  for (const ChannelBlock block : channel_blocks(x, tile)) {
    const Tiles weights = block.weights(weight);
    for (const Scalar first : band_tiles(block.band, x.size(0), tile)) {
      Tiles inputs = block.inputs(x, positions, first);
      for (int64_t d = 1; history && slots && text_positions && d < tile.taps; ++d) {
        const Tile earlier = block.per_token(*text_positions, first) - d;
        const Tile is_kept = (block.per_token(positions, first) < d) & (earlier >= 0);
        const Tile rows =
            where(is_kept, block.per_token(*slots, first) * tile.taps + earlier % tile.taps, -1);
        inputs[d] = where(is_kept, block.load(*history, rows.reshape({tile.rows})), inputs[d]);
      }
      const Tile total = weighted_sum(inputs, weights);
      block.store(out, first, total * sigmoid(total));
    }
  }
}

void keep_history_kernel(const In& x, const In& slots, const In& text_positions, const Out& history,
                         const ConvolutionTile& tile) {
  for (const ChannelBlock block : channel_blocks(x, tile)) {
    for (const Scalar first : band_tiles(block.band, x.size(0), tile)) {
      const Tile slot = block.per_token(slots, first);
      const Tile is_among_last = block.per_token(slots, first + tile.taps) != slot;
      const Tile rows =
          where(is_among_last, slot * tile.taps + block.per_token(text_positions, first) % tile.taps, -1);
      block.store(history, rows.reshape({tile.rows}), block.load(x, first));
    }
  }
}

/// Gives the gradient before SiLU, and each band's part [bands,groups,width,taps] of the weight's.
void convolution_sums_backward_kernel(const In& dout, const In& x, const In& weight, const In& positions,
                                      const Out& dsums, const std::optional<Out>& dweight_parts,
                                      const ConvolutionTile& tile) {
  for (const ChannelBlock block : channel_blocks(x, tile)) {
    const Tiles weights = block.weights(weight);
    Tiles dweights(tile.taps, zeros(tile.shape()));
    for (const Scalar first : band_tiles(block.band, x.size(0), tile)) {
      const Tiles inputs = block.inputs(x, positions, first);
      const Tile total = weighted_sum(inputs, weights);
      const Tile gate = sigmoid(total);
      const Tile dsum = block.load(dout, first) * gate * (1 + total * (1 - gate));
      block.store(dsums, first, dsum);
      for (int64_t d = 0; d < tile.taps; ++d) dweights[d] += dsum * inputs[d];
    }
    for (int64_t d = 0; dweight_parts && d < tile.taps; ++d) {
      (*dweight_parts)[block.band][block.group].store({block.channel, tile.taps - 1 - d},
                                                      sum(dweights[d], 0).column());
    }
  }
}

void convolution_input_backward_kernel(const In& dsums, const In& weight, const In& positions, const Out& dx,
                                       const ConvolutionTile& tile) {
  for (const ChannelBlock block : channel_blocks(dsums, tile)) {
    const Tiles weights = block.weights(weight);
    for (const Scalar first : band_tiles(block.band, dsums.size(0), tile)) {
      Tiles later;
      for (int64_t d = 0; d < tile.taps; ++d)
        later.push_back(where(block.per_token(positions, first + d) >= d, block.load(dsums, first + d), 0));
      block.store(dx, first, weighted_sum(later, weights));
    }
  }
}

ConvolutionTile check_convolution(Check& check, const Tensor& x, const Tensor& weight,
                                  const PackedLayout& layout) {
  check.present("the layout", layout.positions());
  check.floats("x", x, {layout.tokens(), Check::kAny, Check::kAny});
  check.floats("weight", weight, {x.size(1), x.size(2), Check::kAny});
  const int64_t taps = weight.size(2);
  check.within("the number of taps", static_cast<double>(taps), 1, kMaxConvolutionTaps);
  constexpr int64_t kColumns = 128;
  return {band_tile(x.device(), std::min(x.size(2), kColumns), /*per_thread=*/taps <= 4 ? 16 : 8), taps};
}

}  // namespace

void causal_convolution(const Tensor& x, const Tensor& weight, const PackedLayout& layout,
                        const Tensor& out) {
  Check check("causal_convolution");
  const ConvolutionTile tile = check_convolution(check, x, weight, layout);
  check.tensor("out", out, x.shape(), x.dtype());
  launch(convolution_kernel, x, weight, layout.positions(), Tensor(), Tensor(), Tensor(), out, tile);
}

void causal_convolution_backward(const Tensor& dout, const Tensor& x, const Tensor& weight,
                                 const PackedLayout& layout, const Tensor& dx, const Destination& dweight) {
  Check check("causal_convolution_backward");
  const ConvolutionTile tile = check_convolution(check, x, weight, layout);
  check.tensor("dout", dout, x.shape(), x.dtype());
  check.tensor("dx", dx, x.shape(), x.dtype());
  Tensor parts;
  if (dweight.wanted()) {
    check.floats("dweight", dweight.tensor, weight.shape());
    parts = Tensor::empty({band_count(x.size(0)), x.size(1), x.size(2), tile.taps}, f32, x.device());
  }
  const Tensor dsums = Tensor::empty_like(x);
  launch(convolution_sums_backward_kernel, dout, x, weight, layout.positions(), dsums, parts, tile);
  launch(convolution_input_backward_kernel, dsums, weight, layout.positions(), dx, tile);
  sum_leading(parts, dweight);
}

void decode_convolution(const Tensor& x, const Tensor& weight, const PackedLayout& layout,
                        const Tensor& history, const CachePlaces& places, const Tensor& out) {
  Check check("decode_convolution");
  const ConvolutionTile tile = check_convolution(check, x, weight, layout);
  check.tensor("history", history, {Check::kAny, tile.taps, x.size(1), x.size(2)}, x.dtype());
  check.tensor("slots", places.slots, {x.size(0)}, i32);
  check.tensor("positions", places.positions, {x.size(0)}, i32);
  check.tensor("out", out, x.shape(), x.dtype());
  const Tensor rows = history.reshape({history.size(0) * tile.taps, x.size(1), x.size(2)});
  launch(convolution_kernel, x, weight, layout.positions(), rows, places.slots, places.positions, out, tile);
  launch(keep_history_kernel, x, places.slots, places.positions, rows, tile);
}

}  // namespace weft::ops
