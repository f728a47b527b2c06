#include "weft/ops/hybrid/hyper_connection.h"

#include <optional>

#include "weft/ops/elementwise/sum.h"
#include "weft/ops/matmul/matmul.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

enum Part : uint8_t { kPre, kPost, kMix };

/// The logits of a tile of tokens. Each part is [n,1,tokens] or [n,n,tokens], with n padded.
class Logits {
 public:
  Logits(const In& projected, const In& bias, const In& gains, const Scalar& first, const Tile& inverse_rms,
         const StreamTile& tile, const HyperOptions& options)
      : tokens((first + iota(tile.tokens)).reshape({1, 1, tile.tokens})),
        i(iota(next_power_of_two(tile.streams)).reshape({next_power_of_two(tile.streams), 1, 1})),
        j(i.permuted({1, 0, 2})),
        projected_(projected),
        bias_(bias),
        gains_(gains),
        n_(tile.streams),
        transposed_(options.transposed),
        inverse_rms_(inverse_rms.reshape({1, 1, tile.tokens})) {}

  /// The projection's rows; -1 in the padding.
  [[nodiscard]] Tile rows(Part part) const {
    if (part != kMix) return where(i < n_, part * n_ + i, -1);
    return where((i < n_) & (j < n_), 2 * n_ + (transposed_ ? j * n_ + i : i * n_ + j), -1);
  }
  [[nodiscard]] Tile normalized(Part part) const {
    return projected_.at({tokens, rows(part)}) * inverse_rms_;
  }
  [[nodiscard]] Scalar gain(Part part) const { return gains_.at({static_cast<int>(part)}); }
  [[nodiscard]] Tile of(Part part) const { return gain(part) * normalized(part) + bias_.at({rows(part)}); }

  /// The coordinates along the three axes.
  Tile tokens;
  Tile i;
  Tile j;

 private:
  In projected_;
  In bias_;
  In gains_;
  int64_t n_;
  bool transposed_;
  Tile inverse_rms_;
};

Scalar flat_width(const In& streams) { return (streams.size(1) * streams.size(2)).to(f32); }

Tile inverse_rms_of(const Tile& squares, const In& streams, const HyperOptions& options) {
  return rsqrt(sum(squares, 1) / flat_width(streams) + options.norm_epsilon);
}

/// Each stream's weight in the branch's input, as a column.
Tiles merge_weights(const Logits& logits, const StreamTile& tile, const HyperOptions& options) {
  const Tile pre = sigmoid(logits.of(kPre)) + options.sinkhorn.epsilon;
  Tiles columns;
  for (int64_t i = 0; i < tile.streams; ++i) columns.push_back(pre.slice(0, i, 1).column());
  return columns;
}

void hyper_connect_kernel(const In& streams, const In& projected, const In& bias, const In& gains,
                          const Out& merged, const std::optional<Out>& post, const std::optional<Out>& mix,
                          const StreamTile& tile, const HyperOptions& options) {
  for (const Scalar token : tiles(streams.size(0), tile.tokens).warps(1)) {
    Tile squares = zeros(tile.shape());
    for (const Scalar column : range(0, streams.size(2), tile.columns)) {
      for (const Tile& x : tile.load(streams, token, column)) squares += x * x;
    }
    const Logits logits(projected, bias, gains, token, inverse_rms_of(squares, streams, options), tile,
                        options);
    const Tiles pre = merge_weights(logits, tile, options);
    for (const Scalar column : range(0, streams.size(2), tile.columns)) {
      const Tiles x = tile.load(streams, token, column);
      Tile total = zeros(tile.shape());
      for (int64_t i = 0; i < tile.streams; ++i) total += pre[i] * x[i];
      merged.store({token, column}, total);
    }
    if (post && mix) {
      post->store_at({logits.tokens, logits.i}, 2.0F * sigmoid(logits.of(kPost)));
      mix->store_at({logits.tokens, logits.i, logits.j},
                    sinkhorn(logits.of(kMix), tile.streams, options.sinkhorn));
    }
  }
}

/// `dstreams` gets all but what passes through the projection.
void hyper_connect_backward_kernel(const In& dmerged, const std::optional<In>& dpost,
                                   const std::optional<In>& dmix, const In& streams, const In& projected,
                                   const In& bias, const In& gains, const InOut& trails,
                                   const std::optional<InOut>& dstreams, bool accumulate,
                                   const Out& dprojected, const Out& dbias_terms, const Out& dgain_terms,
                                   const StreamTile& tile, const HyperOptions& options) {
  for (const Scalar token : tiles(streams.size(0), tile.tokens).warps(1)) {
    Tile squares = zeros(tile.shape());
    Tiles products(tile.streams, zeros(tile.shape()));
    for (const Scalar column : range(0, streams.size(2), tile.columns)) {
      const Tiles x = tile.load(streams, token, column);
      const Tile dy = dmerged.load({token, column}, tile.shape());
      for (int64_t i = 0; i < tile.streams; ++i) {
        squares += x[i] * x[i];
        products[i] += dy * x[i];
      }
    }
    const Tile inverse_rms = inverse_rms_of(squares, streams, options);
    const Logits logits(projected, bias, gains, token, inverse_rms, tile, options);
    const Shape each_token = logits.tokens.shape();

    // Σ of the normalized projections times their gradients, which the norm takes back from the streams.
    Tile along = zeros(each_token);
    const auto pass_back = [&](Part part, const Tile& dlogits) {
      const Indices at{logits.tokens, logits.rows(part)};
      const Tile dgain = sum(sum(dlogits * logits.normalized(part), 0), 1);
      dbias_terms.store_at(at, dlogits);
      dgain_terms.store_at({logits.tokens, static_cast<int>(part)}, dgain);
      dprojected.store_at(at, dlogits * logits.gain(part) * inverse_rms.reshape(each_token));
      along += dgain * logits.gain(part);
    };
    const auto slope = [&](Part part) { return sigmoid(logits.of(part)) * sigmoid(-logits.of(part)); };
    Tile dpre = zeros(logits.of(kPre).shape());
    for (int64_t i = 0; i < tile.streams; ++i)
      dpre = where(logits.i == i, sum(products[i], 1).reshape(each_token), dpre);
    pass_back(kPre, dpre * slope(kPre));
    if (dpost && dmix) {
      pass_back(kPost, 2.0F * dpost->at({logits.tokens, logits.i}) * slope(kPost));
      pass_back(kMix, sinkhorn_gradient(dmix->at({logits.tokens, logits.i, logits.j}), logits.of(kMix),
                                        tile.streams, options.sinkhorn, trails[token / tile.tokens]));
    }

    if (dstreams) {
      const Tiles pre = merge_weights(logits, tile, options);
      const Tile back = along.column() * inverse_rms * inverse_rms / flat_width(streams);
      for (const Scalar column : range(0, streams.size(2), tile.columns)) {
        const Tiles x = tile.load(streams, token, column);
        const Tile dy = dmerged.load({token, column}, tile.shape());
        for (int64_t i = 0; i < tile.streams; ++i)
          deposit(dstreams->select(1, i), {token, column}, pre[i] * dy - back * x[i], accumulate);
      }
    }
  }
}

/// Whether the parameters have all three parts.
bool check_parameters(Check& check, const Tensor& streams, const HyperParameters& parameters,
                      const HyperOptions& options) {
  const int64_t n = streams.size(1);
  check.floats("gains", parameters.gains, {Check::kAny});
  const bool mixes = parameters.gains.size(0) != 1;
  const int64_t rows = mixes ? n * (2 + n) : n;
  check.shape("gains", parameters.gains, {mixes ? 3 : 1});
  check.tensor("projection", parameters.projection, {rows, n * streams.size(2)}, streams.dtype());
  check.floats("bias", parameters.bias, {rows});
  check.positive("norm_epsilon", options.norm_epsilon);
  check.positive("iterations", static_cast<double>(options.sinkhorn.iterations));
  check.within("Sinkhorn's epsilon", options.sinkhorn.epsilon, 0, 1);
  return mixes;
}

Tensor flattened(const Tensor& streams) {
  return streams.reshape({streams.size(0), streams.size(1) * streams.size(2)});
}

}  // namespace

HyperConnection hyper_connect(const Tensor& streams, const HyperParameters& parameters,
                              const HyperOptions& options) {
  Check check("hyper_connect");
  const StreamTile tile = stream_tile(check, streams);
  const bool mixes = check_parameters(check, streams, parameters, options);
  const Device device = streams.device();
  const int64_t tokens = streams.size(0);
  HyperConnection result{.merged = Tensor::empty({tokens, streams.size(2)}, streams.dtype(), device),
                         .projected = Tensor::empty({tokens, parameters.bias.size(0)}, f32, device)};
  if (mixes) {
    result.weights = {Tensor::empty({tokens, tile.streams}, f32, device),
                      Tensor::empty({tokens, tile.streams, tile.streams}, f32, device)};
  }
  matmul_into(flattened(streams), parameters.projection.transposed(), {result.projected});
  launch(hyper_connect_kernel, streams, result.projected, parameters.bias, parameters.gains, result.merged,
         result.weights.post, result.weights.mix, tile, options);
  return result;
}

void hyper_connect_backward(const Tensor& dmerged, const StreamWeights& dweights, const Tensor& streams,
                            const HyperParameters& parameters, const Tensor& projected,
                            const HyperOptions& options, const HyperDestinations& to) {
  Check check("hyper_connect_backward");
  const StreamTile tile = stream_tile(check, streams);
  const bool mixes = check_parameters(check, streams, parameters, options);
  const int64_t tokens = streams.size(0);
  check.tensor("dmerged", dmerged, {tokens, streams.size(2)}, streams.dtype());
  check.tensor("projected", projected, {tokens, parameters.bias.size(0)}, f32);
  if (to.streams.wanted()) check.floats("dstreams", to.streams.tensor, streams.shape());
  if (mixes) {
    check.tensor("dpost", dweights.post, {tokens, tile.streams}, f32);
    check.tensor("dmix", dweights.mix, {tokens, tile.streams, tile.streams}, f32);
  }

  const Device device = streams.device();
  const int64_t side = next_power_of_two(tile.streams);
  const Tensor trails = Tensor::empty(
      {ceil_div(tokens, tile.tokens), options.sinkhorn.iterations, side * side * tile.tokens}, f32, device);
  const Tensor dprojected = Tensor::empty(projected.shape(), streams.dtype(), device);
  const Tensor dbias_terms = Tensor::empty(projected.shape(), f32, device);
  const Tensor dgain_terms = Tensor::empty({tokens, parameters.gains.size(0)}, f32, device);
  const StreamWeights given = mixes ? dweights : StreamWeights();
  launch(hyper_connect_backward_kernel, dmerged, given.post, given.mix, streams, projected, parameters.bias,
         parameters.gains, trails, to.streams.tensor, to.streams.accumulate, dprojected, dbias_terms,
         dgain_terms, tile, options);
  if (to.streams.wanted())
    matmul_into(dprojected, parameters.projection, {flattened(to.streams.tensor), /*accumulate=*/true});
  matmul_into(dprojected.transposed(), flattened(streams), to.projection);
  sum_leading(dbias_terms, to.bias);
  sum_leading(dgain_terms, to.gains);
}

}  // namespace weft::ops
