#include "weft/ops/moe/activation_kernels.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "weft/jit/tune/tuner.h"
#include "weft/ops/elementwise/activate.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/ops/fp8/gemm.h"
#include "weft/ops/matmul/tiling.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

/// The main loop of a GEMM. Its operands are FP8 if `scales` is given, and otherwise floats.
Tile main_loop(const Scalar& depth, const TileLoader& operands, const TileLoader& scales,
               const GemmConfig& c) {
  if (scales) return block_scaled_sum(depth, operands, scales, c);
  Tile acc = zeros({c.m, c.n});
  for (Scalar k : range(0, depth, c.k).pipelined(c.stages)) {
    const auto [left, right] = operands(k);
    acc = dot(left, right, acc);
  }
  return acc;
}

/// One FP8 block of each row, which an epilogue computes a slice at a time.
class Fp8Slices {
 public:
  /// Rounding to `narrow` halves the registers that wait for the block's scale.
  void add(const Tile& slice, DType narrow) {
    const Tile own = max(abs(slice), 1);
    largest_ = largest_ ? maximum(*largest_, own) : own;
    slices_.push_back(slice.to(narrow));
  }

  /// Quantizes the slices, stores them from row m and column n, and starts the next block.
  void store(const Out& codes, const Out& scales, const Scalar& m, const Scalar& n) {
    const Tile largest = std::exchange(largest_, std::nullopt).value();
    // One store has rows of 128 bytes, with which TMA is fastest.
    while (slices_.size() > 1) {
      Tiles wider;
      for (size_t i = 0; i < slices_.size(); i += 2) wider.push_back(concat(slices_[i], slices_[i + 1], 1));
      slices_.swap(wider);
    }
    const Fp8Tile quantized = quantize_fp8(std::exchange(slices_, {}).front(), largest);
    codes.store({m, n}, quantized.codes);
    scales.store({m, n / kFp8Block}, quantized.scale);
  }

 private:
  Tiles slices_;
  std::optional<Tile> largest_;
};

/// h [R,P,I] = x[tokens] · gate_upᵀ, for gate_up [E,P,I,H] and terms whose factors are [E,parts,I,r]. A tile
/// holds the same columns of all P parts, so its epilogue has whole inputs of the activation. With
/// `activation_scales` it quantizes the activations, and then needs whole blocks of them.
void experts_up(In x, std::optional<In> x_scales, In tokens, In gate_up, std::optional<In> weight_scales,
                const std::vector<TermIn>& terms, In list, Out h, Out activations,
                std::optional<Out> activation_scales, const Activation& activation, const GemmConfig& c) {
  const int64_t parts = activation.inputs();
  const int64_t columns = c.n / parts;
  const int64_t width = std::min(activation_scales ? kFp8Block : c.slice, columns);
  for (const GroupTile tile : group_tiles(list, h.size(2), columns, c)) {
    const auto& [expert, rows, m, n] = tile;
    const Tile at = tokens.slice(rows).load({m}, {c.m}, -1);
    const auto operands = [&](const Scalar& k) {
      const Tile weights =
          gate_up[tile.group].load({0, tile.n, k}, {parts, columns, c.k}).reshape({c.n, c.k});
      return Pair{x.load({at, k}, {c.m, c.k}), weights.transposed()};
    };
    const auto scales = [&](const Scalar& k) {
      return Pair{x_scales->load({at, k / kFp8Block}, {c.m, 1}),
                  (*weight_scales)[tile.group].load({0, tile.n / kFp8Block, k / kFp8Block},
                                                    {parts, ceil_div(columns, kFp8Block), 1})};
    };
    Tile acc = main_loop(x.size(1), operands, x_scales ? scales : TileLoader(), c);
    add_terms(acc, terms, c, [&](const TermIn& term, int64_t start, int64_t depth) {
      const Tile factor = term.factor[tile.group].load({-term.first, tile.n, start}, {parts, columns, depth});
      return Pair{term.thin.load({tile.rows.begin + tile.m, start}, {c.m, depth}),
                  factor.reshape({c.n, depth}).transposed()};
    });
    for (int64_t j = 0; j < columns; j += width) {
      Tiles inputs;
      for (int64_t part = 0; part < parts; ++part) inputs.push_back(acc.slice(1, part * columns + j, width));
      for (int64_t part = 0; part < parts; ++part)
        h.slice(rows).select(1, part).store({m, n + j}, inputs[part]);
      if (!activation_scales) {
        activations.slice(rows).store({m, n + j}, activation(inputs));
        continue;
      }
      Fp8Slices block;
      block.add(activation(inputs), h.dtype());
      block.store(activations.slice(rows), activation_scales->slice(rows), m, n + j);
    }
  }
}

/// Stores one tile of dh [R,P,I] and of the weighted activations. Gives the terms of the routing weights'
/// gradient to `add_to_drouting`, as soon as they are known, and returns the tile's P parts of dh.
Tiles backward_epilogue(const Activation& activation, const Tiles& inputs, const Tile& dactivations,
                        const Tile& weight, const Indices& origin, const Out& dh,
                        const std::optional<Out>& weighted,
                        const std::function<void(const Tile&)>& add_to_drouting) {
  const Tile activations = activation(inputs);
  add_to_drouting(dactivations * activations);
  Tiles gradients = vjp(activation, weight * dactivations, inputs);
  // Rounding all results before the first store halves the registers that wait.
  const Tile product = (weight * activations).to(dh.dtype());
  Tiles rounded;
  for (const Tile& gradient : gradients) rounded.push_back(gradient.to(dh.dtype()));
  if (weighted) weighted->store(origin, product);
  for (size_t part = 0; part < rounded.size(); ++part) dh.select(1, part).store(origin, rounded[part]);
  return gradients;
}

/// Each column tile gives its own part of the routing weights' gradient. `down` is [E,H,I], and its scales
/// are those of its transpose. With `dh_codes` [R,P,I] it also quantizes dh, and then needs whole blocks.
void experts_down_backward(In dout, std::optional<In> dout_scales, In tokens, In choices, In routing, In down,
                           std::optional<In> weight_scales, const std::vector<TermIn>& terms, In h, In list,
                           Out dh, std::optional<Out> dh_codes, std::optional<Out> dh_scales,
                           std::optional<Out> weighted, Out drouting_parts, const Activation& activation,
                           const GemmConfig& c) {
  const int64_t width = std::min(c.slice, c.n);
  for (const GroupTile tile : group_tiles(list, h.size(2), c.n, c)) {
    const auto& [expert, rows, m, n] = tile;
    const Tile at = tokens.slice(rows).load({m}, {c.m}, -1);
    const Tile choice = choices.slice(rows).load({m}, {c.m}, -1);
    const Tile weight = routing.at({choice}).column();
    const auto operands = [&](const Scalar& k) {
      return Pair{dout.load({at, k}, {c.m, c.k}), down[tile.group].load({k, tile.n}, {c.k, c.n})};
    };
    const auto scales = [&](const Scalar& k) {
      return Pair{dout_scales->load({at, k / kFp8Block}, {c.m, 1}),
                  (*weight_scales)[tile.group].load({tile.n / kFp8Block, k / kFp8Block},
                                                    {ceil_div(c.n, kFp8Block), 1})};
    };
    Tile acc = main_loop(dout.size(1), operands, dout_scales ? scales : TileLoader(), c);
    add_terms(acc, terms, c, expert, rows.begin + m, n);
    Tile dweight = zeros({c.m, 1});
    std::vector<Fp8Slices> blocks(activation.inputs());
    for (int64_t j = 0; j < c.n; j += width) {
      const Indices origin{m, n + j};
      Tiles inputs;
      for (int part = 0; part < activation.inputs(); ++part)
        inputs.push_back(h.slice(rows).select(1, part).load(origin, {c.m, width}));
      const Tiles parts =
          backward_epilogue(activation, inputs, acc.slice(1, j, width), weight, origin, dh.slice(rows),
                            weighted ? std::optional(weighted->slice(rows)) : std::nullopt,
                            [&](const Tile& products) { dweight += sum(products, 1); });
      for (size_t part = 0; dh_codes && dh_scales && part < parts.size(); ++part) {
        blocks[part].add(parts[part], dh.dtype());
        if ((j + width) % kFp8Block != 0) continue;
        blocks[part].store(dh_codes->slice(rows).select(1, part), dh_scales->slice(rows).select(1, part), m,
                           n + (j + width - kFp8Block));
      }
    }
    drouting_parts[n / c.n].store_at({choice}, dweight.reshape({c.m}));
  }
}

void activation_backward_kernel(In dactivations, In first, std::optional<In> second,
                                std::optional<In> choices, std::optional<In> routing, Out dh,
                                std::optional<Out> weighted, std::optional<Out> drouting,
                                const Activation& activation, const RowTile& tile) {
  for (Scalar row : tiles(dh.size(0), tile.rows)) {
    const Tile choice = choices ? choices->load({row}, {tile.rows}, -1) : Tile(0);
    const Tile weight = routing ? routing->at({choice}).column() : Tile(1.0F);
    Tile total = zeros(tile.shape());
    for (Scalar column : range(0, dh.size(2), tile.columns)) {
      const Indices origin{row, column};
      const Tiles inputs = load_inputs(first, second, origin, tile.shape());
      backward_epilogue(activation, inputs, dactivations.load(origin, tile.shape()), weight, origin, dh,
                        weighted, [&](const Tile& products) { total += products; });
    }
    if (drouting) drouting->store_at({choice}, sum(total, 1).reshape({tile.rows}));
  }
}

}  // namespace

Activated gemm_and_activate(const GemmRows& rows, const Fp8Weights& gate_up, const LowRankTerms& terms,
                            const Activation& activation, Fp8Use fp8) {
  const GemmRows x = fp8 == Fp8Use::none ? rows : in_fp8(rows);
  const int64_t experts = gate_up.codes.size(0);
  const int64_t outputs = gate_up.codes.size(1);
  const int64_t hidden = gate_up.codes.size(2);
  const int64_t parts = activation.inputs();
  const int64_t inner = outputs / parts;
  const int64_t count = x.count();
  LowRankTerms by_part;
  for (const LowRankTerm& term : terms) {
    by_part.push_back({term.thin, term.factor.transposed().reshape({experts, -1, inner, term.factor.size(1)}),
                       term.first / inner});
  }

  Fp8Weights weights{gate_up.codes.reshape({experts, parts, inner, hidden})};
  if (x.scales.defined()) {
    const auto [codes, scales] =
        gate_up.scales.defined()
            ? gate_up
            : quantize_fp8_weights(gate_up.codes.reshape({experts * parts, inner, hidden}));
    weights = {codes.reshape(weights.codes.shape()),
               scales.reshape({experts, parts, ceil_div(inner, kFp8Block), scales.size(2)})};
  }
  const Device device = x.matrix.device();
  std::vector<GemmConfig> configs = x.configs(GemmKind::activation, x.matrix.dtype(), outputs);
  const auto splits_blocks = [&](const GemmConfig& c) { return c.n / parts < std::min(inner, kFp8Block); };
  const bool quantizes = fp8 == Fp8Use::gemm_and_result && !splits_blocks(configs.front());
  if (quantizes) std::erase_if(configs, splits_blocks);

  const Tensor h = Tensor::empty({count, parts, inner}, rows.matrix.dtype(), device);
  const Fp8Rows activations = quantizes ? Fp8Rows::empty(count, inner, device)
                                        : Fp8Rows{Tensor::empty({count, inner}, h.dtype(), device)};
  tune::Tensors results{h, activations.codes};
  if (quantizes) results.push_back(activations.scales);
  tune::run({"experts_up",
             weights.codes.shape(),
             {count},
             {x.matrix, weights.codes},
             results,
             gemm_flops(count, outputs, hidden)},
            configs, [&](const GemmConfig& c, const tune::Tensors& to) {
              launch(experts_up, x.matrix, x.scales, x.sources, weights.codes, weights.scales, by_part,
                     x.tiles(c), to[0], to[1], quantizes ? to[2] : Tensor(), activation, c);
            });
  return {h.reshape({count, outputs}),
          {.matrix = activations.codes, .groups = x.groups, .scales = activations.scales}};
}

void activation_backward(const Tensor& dactivations, const std::vector<Tensor>& preactivations,
                         const RowWeights& routing, const Activation& activation,
                         const ActivationGradients& out) {
  launch(activation_backward_kernel, dactivations, preactivations.front(), second_input(preactivations),
         routing.choices, routing.weights, out.preactivations, out.weighted, out.routing, activation,
         row_tile(dactivations.device(), std::min<int64_t>(dactivations.size(1), 256), /*per_thread=*/8));
}

Fp8Rows gemm_and_activation_backward(const GemmRows& dout, const Fp8Weights& down, const LowRankTerms& terms,
                                     const Tensor& preactivations, const RowWeights& routing,
                                     const Activation& activation, const ActivationGradients& out) {
  const int64_t rows = dout.count();
  const int64_t inner = down.codes.size(2);
  const Fp8Weights transposed = dout.scales.defined() ? in_fp8(down.transposed()) : down.transposed();
  const Tensor weights = transposed.codes.transposed();
  std::vector<GemmConfig> configs = dout.configs(GemmKind::activation_backward, weights.dtype(), inner);
  tune::Tensors results{out.preactivations, out.weighted, out.routing};
  const auto splits_blocks = [](const GemmConfig& c) { return c.n < kFp8Block; };
  Fp8Rows quantized;
  if (dout.scales.defined() && inner % kFp8Block == 0 && !splits_blocks(configs.front())) {
    std::erase_if(configs, splits_blocks);
    const int64_t parts = activation.inputs();
    quantized = Fp8Rows::empty(rows, parts * inner, weights.device());
    results.push_back(quantized.codes.reshape({rows, parts, inner}));
    results.push_back(quantized.scales.reshape({rows, parts, inner / kFp8Block}));
  }
  results.resize(5);
  tune::run({"experts_down_backward",
             weights.shape(),
             {rows},
             {dout.matrix, weights, preactivations},
             results,
             gemm_flops(rows, inner, weights.size(1))},
            configs, [&](const GemmConfig& c, const tune::Tensors& to) {
              const Tensor parts = routing.empty_gradient(ceil_div(inner, c.n));
              launch(experts_down_backward, dout.matrix, dout.scales, dout.sources, routing.choices,
                     routing.weights, weights, transposed.scales, terms, preactivations, dout.tiles(c), to[0],
                     to[3], to[4], to[1], parts, activation, c);
              sum_leading(parts, {to[2]});
            });
  return quantized;
}

}  // namespace weft::ops
