#include <algorithm>
#include <cmath>

#include "weft/ops/hybrid/compressor.h"
#include "weft/ops/hybrid/indexer_loss.h"
#include "weft/ops/hybrid/rotation.h"
#include "weft/ops/hybrid/sparse_attention.h"
#include "weft/tests/ops/common.h"
#include "weft/tests/ops/hybrid_reference.h"

namespace weft::test::hybrid {
namespace {

using testing::HasSubstr;

/// Documents that are empty, too short to compress, and ragged. Tokens 19 to 26 are two whole blocks of 4.
Text mixed_text() { return {{0, 0, 3, 40, 41, 50}, {3, 12, 19, 20, 21, 22, 23, 24, 25, 26, 49}}; }

bool only_compiles(Backend backend) { return backend == Backend::sm_90a || backend == Backend::sm_80; }

Tensor destination(const Tensor& of) { return Tensor::empty(of.shape(), f32, of.device()); }

void expect_rotation(DType dtype, const Shape& shape, int64_t channels, Device device) {
  SCOPED_TRACE(describe(dtype, shape));
  const Text text{{0, 2, shape[0]}, {}};
  const ops::Rotation rotation{ops::rope_table(ops::rope_frequencies(channels, 100), shape[0], device),
                               text.on(device).layout.positions()};
  const Tensor x = randn(shape, Seed{1}, device, dtype);
  const Tensor dout = randn(shape, Seed{2}, device, dtype);
  const ops::HeadNorm norm{randn({shape[2]}, Seed{3}, device, dtype), 1e-6F};
  const auto turned = [&](const Array& y) { return rope(y, text.positions(), channels, 100); };
  const double error = tolerance(dtype, shape[2]);

  const Tensor rotated = ops::rotate_pairs(x, rotation);
  EXPECT_THAT(rotated, IsClose(turned(x), error));
  const Tensor out = Tensor::empty(shape, dtype, device);
  ops::norm_rotate(x, norm, rotation, out);
  EXPECT_THAT(out, IsClose(turned(rms(x, norm.weight)), error));
  EXPECT_THAT(ops::rotate_pairs_back(out, rotation), IsClose(rms(x, norm.weight), 2 * error));

  const Tensor dweight = destination(norm.weight);
  const Tensor dx = ops::norm_rotate_backward(dout, x, norm, rotation, {dweight});
  expect_slope(dx, [&](const Array& y) { return inner(turned(rms(y, norm.weight)), dout); }, x, error);
  expect_slope(dweight, [&](const Array& w) { return inner(turned(rms(x, w)), dout); }, norm.weight, error);
}

TEST_P(EveryBackend, HybridRotationTurnsAdjacentPairsOfTheLastChannels) {
  expect_rotation(bf16, {5, 8, 512}, 64, device());
}

TEST(Hybrid, RotationTakesAnOddHead) { expect_rotation(f32, {7, 3, 13}, 6, Device::cpu()); }

void expect_compressor(DType dtype, int64_t width, const ops::Compression& compression, Device device) {
  const Text text = mixed_text();
  const ops::Tokens tokens = text.on(device);
  const ops::Entries entries = ops::find_entries(tokens, compression);
  const ops::CompressorInput in{randn({text.size(), width}, Seed{1}, device, dtype),
                                randn({text.size(), width}, Seed{2}, device, dtype),
                                randn({compression.ratio, width}, Seed{3}, device, dtype)};
  const ops::Pooled pooled = ops::compress(in, tokens, entries);
  EXPECT_THAT(pooled.out,
              IsClose(compress(in.values, in.gates, in.bias, text, compression), tolerance(f32, 8)));

  const Tensor dout = randn(pooled.out.shape(), Seed{4}, device);
  const Tensor dbias = destination(in.bias);
  const ops::CompressorGradients gradients =
      ops::compress_backward(dout, in, pooled, tokens, entries, {dbias});
  const auto loss = [&](const Array& values, const Array& gates, const Array& bias) {
    return inner(compress(values, gates, bias, text, compression), dout);
  };
  const double error = tolerance(dtype, text.size());
  expect_slope(
      gradients.values, [&](const Array& x) { return loss(x, in.gates, in.bias); }, in.values, error);
  expect_slope(gradients.gates, [&](const Array& x) { return loss(in.values, x, in.bias); }, in.gates, error);
  expect_slope(dbias, [&](const Array& x) { return loss(in.values, in.gates, x); }, in.bias, error);
}

TEST_P(EveryBackend, HybridCompressorKeepsBlocksWithinDocuments) {
  expect_compressor(bf16, 48, {.ratio = 4, .overlap = true}, device());
  expect_compressor(bf16, 24, {.ratio = 3}, device());
}

Array padded(const Choices& choices, int64_t k) {
  Array all = Array::filled({std::ssize(choices), k}, -1);
  for (int64_t t = 0; t < all.size(0); ++t) std::ranges::copy(choices[t], &all(t, 0));
  return all;
}

TEST_P(EveryBackend, HybridIndexerKeepsTheBestEntriesAndBreaksTiesLow) {
  const Text text{{0, 5, 290, 301}, {7, 8, 9, 10, 11, 12, 100}};
  const ops::Compression compression{.ratio = 2, .overlap = true};
  const ops::Tokens tokens = text.on(device());
  // Small integers give exact scores of both signs, and many ties.
  const auto small = [&](const Shape& shape, uint32_t seed) {
    const Array values = random_integers(shape, 3, Seed{seed}, device());
    return (values + Array::filled(shape, -1)).to(device(), bf16);
  };
  const ops::IndexerInput in{small({301, 3, 16}, 1), small({150, 16}, 2), small({301, 3}, 3)};
  const Choices expected = best(index_scores(in.q, in.keys, in.weights), visible(text, compression), 37);
  EXPECT_THAT(
      ops::select_entries(
          in, {.tokens = tokens, .entries = ops::find_entries(tokens, compression), .workspace = 100'000},
          37),
      IsExactly(padded(expected, 37)));
}

struct AttentionCase {
  DType dtype;
  int64_t heads, head_size, index_heads, index_size;
  Text text;
  int64_t window;
  ops::Compression compression;
  /// With 0, a query takes all that it sees.
  int64_t top_k;
  bool has_sink;
};

void expect_indexer_loss(const AttentionCase& c, const ops::IndexerInput& in,
                         const ops::AttentionTarget& target, const Array& masses, const Choices& choices) {
  const auto losses = [&](const Array& q, const Array& keys, const Array& weights) {
    return indexer_loss(index_scores(q, keys, weights), masses, c.text, choices);
  };
  const ops::IndexerLoss loss = ops::indexer_loss(in, target);
  EXPECT_THAT(loss.losses, IsClose(losses(in.q, in.keys, in.weights), tolerance(f32, c.head_size, 4)));

  const Tensor dout = randn(loss.losses.shape(), Seed{8}, in.q.device());
  const ops::IndexerInput gradients = ops::indexer_loss_backward(dout, in, target, loss);
  const double error = tolerance(c.dtype, c.head_size, /*roundings=*/2);
  expect_slope(
      gradients.q, [&](const Array& x) { return inner(losses(x, in.keys, in.weights), dout); }, in.q, error);
  expect_slope(
      gradients.keys, [&](const Array& x) { return inner(losses(in.q, x, in.weights), dout); }, in.keys,
      error);
  expect_slope(
      gradients.weights, [&](const Array& x) { return inner(losses(in.q, in.keys, x), dout); }, in.weights,
      error);
}

void expect_attention(const AttentionCase& c, Device device) {
  const int64_t count = c.text.size();
  SCOPED_TRACE(describe(c.dtype, {count, c.heads, c.head_size}));
  // The workspace cuts backward into several chunks.
  ops::KeyChoice choice{.tokens = c.text.on(device), .window = c.window, .workspace = 600 * c.head_size};
  choice.entries = ops::find_entries(choice.tokens, c.compression);
  const ops::IndexerInput index{randn({count, c.index_heads, c.index_size}, Seed{1}, device, c.dtype),
                                randn({choice.entries.count(), c.index_size}, Seed{2}, device, c.dtype),
                                randn({count, c.index_heads}, Seed{3}, device, c.dtype)};
  Choices choices = visible(c.text, c.compression);
  if (c.top_k > 0) {
    choices = best(index_scores(index.q, index.keys, index.weights), choices, c.top_k);
    choice.selected = ops::select_entries(index, choice, c.top_k);
    EXPECT_THAT(choice.selected, IsExactly(padded(choices, c.top_k)));
  }

  const ops::SparseAttentionInput in{randn({count, c.heads, c.head_size}, Seed{4}, device, c.dtype),
                                     randn({choice.table_rows(), c.head_size}, Seed{5}, device, c.dtype),
                                     c.has_sink ? randn({c.heads}, Seed{6}, device, c.dtype) : Tensor()};
  const std::optional<Array> sink = c.has_sink ? std::optional<Array>(in.sink) : std::nullopt;
  const Attended expected = attend(in.q, in.keys, sink, c.text, c.window, choices);
  const ops::SparseAttentionResult result = ops::sparse_attention(in, choice);
  // The probabilities or the scores' gradients are rounded, and then the result.
  const double error = tolerance(c.dtype, count + c.head_size, /*roundings=*/2);
  EXPECT_THAT(result.out, IsClose(expected.out, error));

  const Tensor dout = randn(in.q.shape(), Seed{7}, device, c.dtype);
  const Tensor dsink = c.has_sink ? destination(in.sink) : Tensor();
  const ops::SparseAttentionGradients gradients =
      ops::sparse_attention_backward(dout, in, result, choice, {dsink});
  const auto loss = [&](const Array& q, const Array& keys, const std::optional<Array>& logits) {
    return inner(attend(q, keys, logits, c.text, c.window, choices).out, dout);
  };
  expect_slope(gradients.q, [&](const Array& x) { return loss(x, in.keys, sink); }, in.q, error);
  expect_slope(gradients.keys, [&](const Array& x) { return loss(in.q, x, sink); }, in.keys, error);
  if (sink) expect_slope(dsink, [&](const Array& x) { return loss(in.q, in.keys, x); }, *sink, error);
  expect_indexer_loss(c, index, {in.q, in.keys, result.log_sum, choice}, expected.masses, choices);
}

TEST_P(EveryBackend, HybridAttentionTakesMasksAndPackedDocuments) {
  expect_attention({bf16, 4, 32, 4, 16, mixed_text(), 6, {4, true}, 3, true}, device());
}

TEST_P(EveryBackend, HybridAttentionTakesAllEntriesAndNoSinkInF32) {
  if (only_compiles(GetParam())) GTEST_SKIP() << "f32 is not tuned for GPUs";
  expect_attention({f32, 20, 24, 2, 8, mixed_text(), 30, {2, false}, 0, false}, device());
}

TEST_P(EveryBackend, HybridAttentionTakesManyWideHeads) {
  if (GetParam() == Backend::interpreter || GetParam() == Backend::sm_80) GTEST_SKIP() << "too slow there";
  // These get the tiles of 64 heads of 512 channels, and an indexer's of 128. The last lists take two steps.
  expect_attention({bf16, 40, 264, 40, 72, {{0, 35}, {}}, 35, {1, true}, 32, true}, device());
}

TEST(Hybrid, AttentionTakesNothingToAttendTo) {
  for (const Text& text :
       {Text{{0, 0}, {}}, Text{{0, 3}, {}}, Text{{0, 3, 6}, {}}, Text{{0, 4}, {0, 1, 2, 3}}})
    expect_attention({f32, 2, 8, 2, 8, text, 2, {4, true}, 2, true}, Device::interpreter());
}

void expect_connection(DType dtype, const Shape& shape, const ops::HyperOptions& options, bool mixes,
                       Device device) {
  SCOPED_TRACE(describe(dtype, shape));
  const int64_t n = shape[1];
  const int64_t rows = mixes ? n * (2 + n) : n;
  const int64_t width = n * shape[2];
  const Tensor x = randn(shape, Seed{1}, device, dtype);
  const ops::HyperParameters p{
      randn({rows, width}, Seed{2}, device, dtype, 1 / std::sqrt(static_cast<float>(width))),
      randn({rows}, Seed{3}, device, dtype), randn({mixes ? 3 : 1}, Seed{4}, device, dtype)};
  const Tensor dout = randn(shape, Seed{5}, device, dtype);
  const double error = tolerance(dtype, width, /*roundings=*/4);

  // The branch is the identity.
  const ops::HyperConnection connection = ops::hyper_connect(x, p, options);
  const Connection expected = connect(x, p.projection, p.bias, p.gains, options);
  EXPECT_THAT(connection.merged, IsClose(expected.merged, error));
  ops::MixGradients mixed{Tensor::empty(shape, dtype, device), dout.select(1, 0), {}};
  if (mixes) {
    EXPECT_THAT(connection.weights.mix, IsClose(expected.mix, tolerance(f32, width, 4)));
    EXPECT_THAT(ops::mix_streams(x, connection.merged, connection.weights),
                IsClose(mix(x, expected.merged, expected), error));
    mixed = ops::mix_streams_backward(dout, x, connection.merged, connection.weights);
  }
  const ops::HyperDestinations to{
      {mixed.streams, mixes}, {destination(p.projection)}, {destination(p.bias)}, {destination(p.gains)}};
  ops::hyper_connect_backward(mixed.branch, mixed.weights, x, p, connection.projected, options, to);

  const std::vector<Array> inputs{x, p.projection, p.bias, p.gains};
  const std::vector<Array> gradients{to.streams.tensor, to.projection.tensor, to.bias.tensor,
                                     to.gains.tensor};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto loss = [&](const Array& changed) {
      std::vector<Array> in = inputs;
      in[i] = changed;
      const Connection c = connect(in[0], in[1], in[2], in[3], options);
      return mixes ? inner(mix(in[0], c.merged, c), dout) : inner(c.merged, mixed.branch);
    };
    expect_slope(gradients[i], loss, inputs[i], error);
  }
}

/// The epsilon is large enough to matter.
constexpr ops::HyperOptions kDividing{.sinkhorn = {ops::Sinkhorn::Form::dividing, 5, 0.01F},
                                      .transposed = true};

TEST_P(EveryBackend, HybridConnectionMixesStreamsInBothForms) {
  expect_connection(bf16, {11, 4, 136}, kDividing, /*mixes=*/true, device());
  if (!only_compiles(GetParam())) expect_connection(f32, {9, 3, 10}, {}, /*mixes=*/true, device());
}

TEST(Hybrid, ConnectionTakesOneStreamPaddingAndAMergeAlone) {
  expect_connection(f32, {3, 1, 5}, {}, /*mixes=*/true, Device::interpreter());
  expect_connection(f32, {3, 3, 5}, kDividing, /*mixes=*/true, Device::interpreter());
  expect_connection(f32, {3, 4, 5}, kDividing, /*mixes=*/false, Device::interpreter());
}

TEST(Hybrid, ErrorsNameTheCause) {
  const ops::Tokens tokens = Text{{0, 5}, {}}.on(Device::interpreter());
  const auto attention = [&](const Shape& q, const Shape& keys) {
    return message_of<ShapeError>([&] { ops::sparse_attention({blank(q), blank(keys), {}}, {tokens, 2}); });
  };
  EXPECT_THAT(attention({5, 2, 8}, {6, 8}), HasSubstr("keys has shape [6, 8]"));
  EXPECT_THAT(attention({5, 2, 513}, {5, 513}), HasSubstr("512 channels"));
  EXPECT_THAT(message_of<ValueError>([&] { ops::find_entries(tokens, {.ratio = 0}); }), HasSubstr("ratio"));
  EXPECT_THAT(message_of<ShapeError>([&] { ops::hyper_connect(blank({2, 9, 4}), {}, {}); }),
              HasSubstr("9 streams"));
}

}  // namespace
}  // namespace weft::test::hybrid
