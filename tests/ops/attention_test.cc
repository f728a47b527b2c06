#include "weft/ops/attention/attention.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "weft/tests/ops/common.h"
#include "weft/tests/ops/reference.h"

namespace weft::test {
namespace {

using testing::HasSubstr;

/// Attention and its gradients on the host, one query of one head at a time.
struct HostAttention {
  Array q, k, v, dout;
  /// The output as backward is given it. Its rounding decides the gradient of a query with few keys,
  /// whose terms nearly cancel.
  Array stored_out;
  double scale;
  /// Backward's probabilities and the scores' gradients are operands of matmuls, and so are rounded to this.
  DType operand_dtype = f32;
  Array out = 0 * dout, dq = 0 * q, dk = 0 * k, dv = 0 * v;
  /// A sink of minus infinity is none.
  Array sinks = Array::filled({q.size(1)}, -INFINITY), dsinks = Array::filled({q.size(1)});

  /// Token t sees those from `first` on.
  void add_query(int64_t first, int64_t t, int64_t head) {
    const int64_t shared = head / (q.size(1) / k.size(1));
    const int64_t size = q.size(2);
    const int64_t sink = t + 1 - first;
    Array scores = Array::filled({sink + 1});
    Array dp = scores;
    scores(sink) = sinks(head);
    for (int64_t s = first; s <= t; ++s) {
      for (int64_t i = 0; i < size; ++i) scores(s - first) += scale * q(t, head, i) * k(s, shared, i);
      for (int64_t i = 0; i < v.size(2); ++i) dp(s - first) += dout(t, head, i) * v(s, shared, i);
    }
    const Array p = reference::softmax(scores);
    double mean_dp = 0;
    for (int64_t i = 0; i < v.size(2); ++i) mean_dp += dout(t, head, i) * stored_out(t, head, i);
    Array ds = p;
    for (int64_t i = 0; i <= sink; ++i) ds(i) *= dp(i) - mean_dp;
    dsinks(head) += ds(sink);
    const Array rounded_p = p.to(Device::interpreter(), operand_dtype);
    const Array rounded_ds = ds.to(Device::interpreter(), operand_dtype);
    for (int64_t s = first; s <= t; ++s) {
      const double weight = p(s - first);
      const double dscore = scale * rounded_ds(s - first);
      for (int64_t i = 0; i < v.size(2); ++i) {
        out(t, head, i) += weight * v(s, shared, i);
        dv(s, shared, i) += rounded_p(s - first) * dout(t, head, i);
      }
      for (int64_t i = 0; i < size; ++i) {
        dq(t, head, i) += dscore * k(s, shared, i);
        dk(s, shared, i) += dscore * q(t, head, i);
      }
    }
  }
};

struct AttentionCase {
  DType dtype;
  int64_t heads, kv_heads, head_size;
  std::vector<int64_t> boundaries;
  int64_t window = 0;
  int64_t value_size = head_size;
  bool has_sinks = false;
};

void expect_attention(const AttentionCase& c, Device device) {
  const Shape fused{c.boundaries.back(), c.heads + 2 * c.kv_heads, c.head_size};
  SCOPED_TRACE(describe(c.dtype, fused));
  const auto parts = [&](const Tensor& x) -> ops::Qkv {
    const int64_t values = c.heads + c.kv_heads;
    return {x.slice(1, 0, c.heads), x.slice(1, c.heads, values),
            x.slice(1, values, fused[1]).slice(2, 0, c.value_size)};
  };
  const ops::Qkv in = parts(randn(fused, Seed{1}, device, c.dtype));
  const ops::Qkv gradients = parts(Tensor::empty(fused, c.dtype, device));
  const Tensor dout = randn({fused[0], c.heads, c.value_size}, Seed{2}, device, c.dtype);
  const float scale = 1 / std::sqrt(static_cast<float>(c.head_size));
  const ops::PackedLayout layout(c.boundaries, device);
  const ops::AttentionOptions options{
      .window = c.window, .sinks = c.has_sinks ? randn({c.heads}, Seed{3}, device, c.dtype, 2) : Tensor()};
  const Tensor dsinks = c.has_sinks ? Tensor::empty({c.heads}, f32, device) : Tensor();
  const ops::AttentionResult result = ops::attention(in, layout, options);
  ops::attention_backward(dout, in, result, layout, gradients, options, {dsinks});

  HostAttention host{in.q, in.k, in.v, dout, result.out, scale, c.dtype};
  if (c.has_sinks) host.sinks = options.sinks;
  for (size_t d = 0; d + 1 < c.boundaries.size(); ++d) {
    for (int64_t t = c.boundaries[d]; t < c.boundaries[d + 1]; ++t) {
      const int64_t first = std::max(c.boundaries[d], c.window > 0 ? t + 1 - c.window : 0);
      for (int64_t head = 0; head < c.heads; ++head) host.add_query(first, t, head);
    }
  }

  // The probabilities or the scores' gradients are rounded, and then the result.
  const double error = tolerance(c.dtype, layout.longest() + c.head_size, /*roundings=*/2);
  EXPECT_THAT(result.out, IsClose(host.out, error));
  EXPECT_THAT(gradients.q, IsClose(host.dq, error));
  EXPECT_THAT(gradients.k, IsClose(host.dk, error));
  EXPECT_THAT(gradients.v, IsClose(host.dv, error));
  if (c.has_sinks) {
    EXPECT_THAT(dsinks, IsClose(host.dsinks, error));
  }
}

TEST_P(EveryBackend, AttentionKeepsPackedDocumentsApart) {
  // Empty documents, one of a single token, one of whole tiles, and one of several with a ragged end.
  expect_attention({bf16, 4, 2, 64, {0, 0, 1, 129, 129, 460, 467, 467}}, device());
}

TEST_P(EveryBackend, AttentionTakesWideHeads) { expect_attention({bf16, 2, 1, 128, {0, 5, 310}}, device()); }

/// The host's reference takes long for wide heads, so only a GPU, whose pipelines need several steps to show
/// a fault, gets a long document.
std::vector<int64_t> wide_boundaries(Backend backend) {
  return is_gpu(backend) ? std::vector<int64_t>{0, 5, 310} : std::vector<int64_t>{0, 3, 38};
}

TEST_P(EveryBackend, AttentionTakesHeadsOf256) {
  expect_attention({bf16, 2, 1, 256, wide_boundaries(GetParam())}, device());
}

TEST_P(EveryBackend, AttentionTakesHeadsOf192WithNarrowerValues) {
  expect_attention({bf16, 2, 2, 192, wide_boundaries(GetParam()), 0, 128}, device());
}

TEST_P(EveryBackend, AttentionTakesHeadsOf512InAWindow) {
  expect_attention({bf16, 2, 1, 512, wide_boundaries(GetParam()), 33}, device());
}

TEST_P(EveryBackend, AttentionTakesNarrowAndOddHeads) {
  expect_attention({f16, 2, 2, 16, {0, 140, 150}}, device());
  expect_attention({bf16, 3, 1, 21, {0, 3, 140}}, device());
}

TEST_P(EveryBackend, AttentionTakesF32) { expect_attention({f32, 4, 2, 32, {0, 150, 150, 171}}, device()); }

// The last tile's first step is hidden from most of its rows, and the steps before it from all.
TEST_P(EveryBackend, AttentionKeepsToAWindow) {
  expect_attention({bf16, 2, 1, 64, {0, 9, 320}, 37}, device());
}

// On a GPU, several instances then share the query heads of a block of keys.
TEST_P(EveryBackend, AttentionTakesALongSequenceWithOneKeyHead) {
  expect_attention({bf16, 6, 1, 24, {0, 520, 530}}, device());
}

TEST_P(EveryBackend, AttentionTakesSinks) {
  expect_attention({bf16, 4, 1, 64, {0, 1, 150}, 37, 64, /*has_sinks=*/true}, device());
}

TEST(Attention, AWindowMayBeShorterOrLongerThanAnyTile) {
  for (const int64_t window : {2, 32, 33, 500})
    expect_attention({f32, 2, 1, 8, {0, 70}, window}, Device::interpreter());
}

TEST_P(EveryBackend, TheLastTokenAloneAttendsToAllKeys) {
  for (const auto& [dtype, heads, size, value_size, keys] :
       {std::tuple{bf16, 6, 64, 64, 131}, std::tuple{f32, 34, 10, 10, 19},
        std::tuple{bf16, 2, 192, 128, 35}}) {
    const Tensor q = randn({keys, heads, size}, Seed{1}, device(), dtype);
    const Tensor k = randn({keys, 2, size}, Seed{2}, device(), dtype);
    const Tensor v = randn({keys, 2, value_size}, Seed{3}, device(), dtype);
    const Array unused = Array::filled({keys, heads, value_size});
    HostAttention host{q, k, v, unused, unused, 0.25};
    for (int64_t head = 0; head < heads; ++head) host.add_query(0, keys - 1, head);
    EXPECT_THAT(ops::attention_of_last({q.slice(0, keys - 1, keys), k, v}, {.scale = 0.25F}),
                IsClose(host.out.to(Device::interpreter()).slice(0, keys - 1, keys),
                        tolerance(dtype, keys + size, /*roundings=*/2)));
  }
}

TEST(Attention, TheLastTokenAloneKeepsToAWindow) {
  const Device device = Device::interpreter();
  const ops::Qkv in{randn({9, 2, 8}, Seed{1}, device), randn({9, 1, 8}, Seed{2}, device),
                    randn({9, 1, 8}, Seed{3}, device)};
  for (const int64_t window : {1, 4, 20}) {
    const Tensor all = ops::attention(in, ops::PackedLayout({0, 9}, device), {.window = window}).out;
    EXPECT_THAT(ops::attention_of_last({in.q.slice(0, 8, 9), in.k, in.v}, {.window = window}),
                IsClose(all.slice(0, 8, 9), tolerance(f32, 17)));
  }
}

TEST(Attention, TakesNoTokens) { expect_attention({f32, 2, 1, 16, {0, 0}}, Device::interpreter()); }

TEST(Attention, PositionsRestartInEachDocument) {
  const ops::PackedLayout layout({0, 3, 3, 5}, Device::interpreter());
  EXPECT_THAT(layout.positions(), IsExactly({{5}, {0, 1, 2, 0, 1}}));
}

TEST(Attention, ErrorsNameTheCause) {
  const Device device = Device::interpreter();
  const auto run = [&](const Shape& q, const Shape& kv) {
    ops::attention({blank(q), blank(kv), blank(kv)}, ops::PackedLayout({0, 5}, device));
  };
  EXPECT_THAT(message_of<ShapeError>([&] { run({4, 2, 8}, {4, 2, 8}); }), HasSubstr("q has shape [4, 2, 8]"));
  EXPECT_THAT(message_of<ShapeError>([&] { run({5, 3, 8}, {5, 2, 8}); }), HasSubstr("heads"));
  EXPECT_THAT(message_of<ShapeError>([&] { run({5, 1, 513}, {5, 1, 513}); }),
              HasSubstr("the head size is 513 in q, needs to be from 1 to 512"));
  EXPECT_THAT(message_of<ValueError>([&] { const ops::PackedLayout layout({0, 5, 3}, device); }),
              HasSubstr("boundaries"));
}

}  // namespace
}  // namespace weft::test
