#include "weft/ops/hybrid/streams.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/jit/launch.h"

namespace weft::ops {

using namespace dsl;

namespace {

/// One of the weights [T,n] of each token of a tile, as a column.
Tile weight_column(const In& weights, const Scalar& token, int64_t stream, const StreamTile& tile) {
  return weights.select(1, stream).load({token}, {tile.tokens}).column();
}

void mix_streams_kernel(const In& streams, const In& branch, const In& post, const In& mix, const Out& out,
                        const StreamTile& tile) {
  for (const auto [token, column] :
       tiles(branch.size(0), tile.tokens, branch.size(1), tile.columns).warps(1)) {
    const Tiles x = tile.load(streams, token, column);
    const Tile y = branch.load({token, column}, tile.shape());
    for (int64_t i = 0; i < tile.streams; ++i) {
      Tile total = weight_column(post, token, i, tile) * y;
      for (int64_t j = 0; j < tile.streams; ++j)
        total += weight_column(mix.select(1, i), token, j, tile) * x[j];
      out.select(1, i).store({token, column}, total);
    }
  }
}

void mix_streams_backward_kernel(const In& dout, const In& streams, const In& branch, const In& post,
                                 const In& mix, const Out& dstreams, const Out& dbranch, const Out& dpost,
                                 const Out& dmix, const StreamTile& tile) {
  const int64_t n = tile.streams;
  for (const Scalar token : tiles(branch.size(0), tile.tokens).warps(1)) {
    // The branch counts as input number n.
    std::vector<Tiles> dweights(n + 1, Tiles(n, zeros({tile.tokens, 1})));
    for (const Scalar column : range(0, branch.size(1), tile.columns)) {
      const Tiles dy = tile.load(dout, token, column);
      Tiles inputs = tile.load(streams, token, column);
      inputs.push_back(branch.load({token, column}, tile.shape()));
      for (int64_t j = 0; j <= n; ++j) {
        Tile total = zeros(tile.shape());
        for (int64_t i = 0; i < n; ++i) {
          total += weight_column(j < n ? mix.select(2, j) : post, token, i, tile) * dy[i];
          dweights[j][i] += sum(dy[i] * inputs[j], 1);
        }
        (j < n ? dstreams.select(1, j) : dbranch).store({token, column}, total);
      }
    }
    for (int64_t j = 0; j <= n; ++j) {
      for (int64_t i = 0; i < n; ++i) (j < n ? dmix.select(2, j) : dpost).store({token, i}, dweights[j][i]);
    }
  }
}

StreamTile check_inputs(Check& check, const Tensor& streams, const Tensor& branch,
                        const StreamWeights& weights) {
  const StreamTile tile = stream_tile(check, streams);
  check.tensor("branch", branch, {streams.size(0), streams.size(2)}, streams.dtype());
  check.tensor("post", weights.post, {streams.size(0), tile.streams}, f32);
  check.tensor("mix", weights.mix, {streams.size(0), tile.streams, tile.streams}, f32);
  return tile;
}

}  // namespace

Tiles StreamTile::load(const In& x, const Scalar& token, const Scalar& column) const {
  Tiles tiles;
  for (int64_t i = 0; i < streams; ++i) tiles.push_back(x.select(1, i).load({token, column}, shape()));
  return tiles;
}

StreamTile stream_tile(Check& check, const Tensor& streams) {
  check.floats("streams", streams, {Check::kAny, Check::kAny, Check::kAny});
  const int64_t n = streams.size(1);
  if (n < 1 || n > kMaxStreams)
    throw ShapeError(check.message(absl::StrCat("got ", n, " streams, needs 1 to ", kMaxStreams)));
  const int64_t columns = std::min<int64_t>(next_power_of_two(streams.size(2)), n > 4 ? 32 : 128);
  return {.streams = n, .tokens = streams.device().is_cuda() ? 2 : 8, .columns = columns};
}

Tensor mix_streams(const Tensor& streams, const Tensor& branch, const StreamWeights& weights) {
  Check check("mix_streams");
  const StreamTile tile = check_inputs(check, streams, branch, weights);
  Tensor out = Tensor::empty_like(streams);
  launch(mix_streams_kernel, streams, branch, weights.post, weights.mix, out, tile);
  return out;
}

MixGradients mix_streams_backward(const Tensor& dout, const Tensor& streams, const Tensor& branch,
                                  const StreamWeights& weights) {
  Check check("mix_streams_backward");
  const StreamTile tile = check_inputs(check, streams, branch, weights);
  check.tensor("dout", dout, streams.shape(), streams.dtype());
  MixGradients gradients{Tensor::empty_like(streams),
                         Tensor::empty_like(branch),
                         {Tensor::empty_like(weights.post), Tensor::empty_like(weights.mix)}};
  launch(mix_streams_backward_kernel, dout, streams, branch, weights.post, weights.mix, gradients.streams,
         gradients.branch, gradients.weights.post, gradients.weights.mix, tile);
  return gradients;
}

}  // namespace weft::ops
