// Causal attention: two `dot`s, a loop that carries values, and a schedule.
//
// The scores of all pairs of tokens would fill memory. As in FlashAttention, each instance takes a tile of
// queries through the keys, and keeps only a running maximum, a running sum and the weighted values.
#include <cmath>
#include <cstdio>

#include "common.h"

using namespace weft;
using namespace weft::dsl;

constexpr int64_t kBlock = 64;

// All tensors are [heads, tokens, width].
void attention_kernel(In q, In k, In v, Out out, Scalar scale, int64_t width) {
  for (auto [head, first] : tiles(q.size(0), 1, q.size(1), kBlock)) {
    const Tile queries = q[head].load({first, 0}, {kBlock, width});
    // Variables that are declared before a loop and assigned in it are carried through it.
    Tile peak = full({kBlock, 1}, -kInfinity, f32);
    Tile total = zeros({kBlock, 1});
    Tile acc = zeros({kBlock, width});
    // On a GPU, the next keys and values load while these are multiplied.
    for (Scalar key : range(0, first + kBlock, kBlock).pipelined(2)) {
      const Tile keys = k[head].load({key, 0}, {kBlock, width});
      const Tile visible = (key + iota(kBlock)).row() <= (first + iota(kBlock)).column();
      const Tile scores =
          where(visible, dot(queries, keys.transposed(), zeros({kBlock, kBlock})) * scale, -kInfinity);
      const Tile new_peak = maximum(peak, max(scores, 1));
      const Tile weights = exp(scores - new_peak);
      const Tile decay = exp(peak - new_peak);
      total = total * decay + sum(weights, 1);
      acc = dot(weights.to(v.dtype()), v[head].load({key, 0}, {kBlock, width}), acc * decay);
      peak = new_peak;
    }
    out[head].store({first, 0}, acc / total);
  }
}

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v) {
  Tensor out = Tensor::empty_like(q);
  launch(attention_kernel, q, k, v, out, 1 / std::sqrt(q.size(2)), next_power_of_two(q.size(2)));
  return out;
}

/// The definition, on the host.
Tensor plain_attention(const Tensor& q, const Tensor& k, const Tensor& v) {
  const int64_t tokens = q.size(1);
  const int64_t width = q.size(2);
  const std::vector<float> queries = q.to_floats();
  const std::vector<float> keys = k.to_floats();
  const std::vector<float> values = v.to_floats();
  std::vector<float> out(queries.size());
  for (int64_t i = 0; i < q.size(0) * tokens; ++i) {
    double total = 0;
    for (int64_t j = i - i % tokens; j <= i; ++j) {
      double score = 0;
      for (int64_t d = 0; d < width; ++d) score += queries[i * width + d] * keys[j * width + d];
      const double weight = std::exp(score / std::sqrt(width));
      total += weight;
      for (int64_t d = 0; d < width; ++d) out[i * width + d] += weight * values[j * width + d];
    }
    for (int64_t d = 0; d < width; ++d) out[i * width + d] /= total;
  }
  return tensor_of(out, q.shape());
}

int main() {
  const Shape shape = {3, 150, 64};
  const Tensor q = randn(shape, bf16);
  const Tensor k = randn(shape, bf16);
  const Tensor v = randn(shape, bf16);
  check_close("attention", attention(q, k, v), plain_attention(q, k, v));
  check_against_interpreter(attention, {q, k, v});
  if (q.device().is_cuda()) {
    const Tensor large = large_randn({64, 4096, 64}, bf16);
    check_repeatable("attention", [&] { return std::vector{attention(large, large, large)}; });
  }
  std::printf("attention is right on %s\n", q.device().info().id.c_str());
}
