// Paged decode attention: gathered rows, and a loop whose length is loaded from memory.
//
// A server keeps its KV cache in pages of a few tokens, and a page table lists each sequence's pages. In a
// decode step each sequence has one new token. An instance takes the query heads that share a KV head, as in
// grouped-query attention, so it reads each key once. attention.cc explains the running maximum and sum.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>

#include "common.h"

using namespace weft;
using namespace weft::dsl;

constexpr int64_t kPage = 16;
constexpr int64_t kBlock = 64;

// q and out are [sequences, KV heads, group, width], and k and v are [pages · kPage, KV heads, width].
void paged_attention_kernel(In q, In k, In v, In page_table, In lengths, Out out, Scalar scale, int64_t group,
                            int64_t width) {
  for (auto [sequence, head] : grid(q.size(0), q.size(1))) {
    const Scalar length = lengths.at({sequence});
    const Tile queries = q[sequence][head].load({0, 0}, {group, width});
    Tile peak = full({group, 1}, -kInfinity, f32);
    Tile total = zeros({group, 1});
    Tile acc = zeros({group, width});
    for (Scalar first : range(0, length, kBlock).pipelined(3)) {
      const Tile tokens = first + iota(kBlock);
      // Row -1 loads as zeros. The unused slots of a page may hold anything, a NaN too.
      const Tile slots =
          where(tokens < length, page_table.at({sequence, tokens / kPage}) * kPage + tokens % kPage, -1);
      // A tile of indices gathers whole rows, which move in vectors. `at` would move single elements.
      const Tile keys = k.select(1, head).load({slots, 0}, {kBlock, width});
      const Tile values = v.select(1, head).load({slots, 0}, {kBlock, width});
      const Tile scores = where(tokens < length, dot(queries, keys.transposed()) * scale, -kInfinity);
      const Tile new_peak = maximum(peak, max(scores, 1));
      const Tile weights = exp(scores - new_peak);
      const Tile decay = exp(peak - new_peak);
      total = total * decay + sum(weights, 1);
      acc = dot(weights.to(v.dtype()), values, acc * decay);
      peak = new_peak;
    }
    out[sequence][head].store({0, 0}, where(total > 0, acc / total, 0));
  }
}

Tensor paged_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& page_table,
                       const Tensor& lengths) {
  Tensor out = Tensor::empty_like(q);
  // Tensor cores need 16 rows, so a smaller group is padded.
  launch(paged_attention_kernel, q, k, v, page_table, lengths, out, 1 / std::sqrt(q.size(3)),
         std::max<int64_t>(next_power_of_two(q.size(2)), 16), next_power_of_two(q.size(3)));
  return out;
}

/// The definition, on the host.
Tensor plain_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& page_table,
                       const Tensor& lengths) {
  const int64_t heads = q.size(1);
  const int64_t width = q.size(3);
  const std::vector<float> queries = q.to_floats();
  const std::vector<float> keys = k.to_floats();
  const std::vector<float> values = v.to_floats();
  std::vector<float> out(queries.size());
  for (int64_t i = 0; i < q.elements() / width; ++i) {
    const int64_t sequence = i / q.size(2) / heads;
    const std::vector<int64_t> pages = page_table.select(0, sequence).to_integers();
    const int64_t length = lengths.to_integers()[sequence];
    double total = 0;
    for (int64_t token = 0; token < length; ++token) {
      const int64_t j = (pages[token / kPage] * kPage + token % kPage) * heads + i / q.size(2) % heads;
      double score = 0;
      for (int64_t d = 0; d < width; ++d) score += queries[i * width + d] * keys[j * width + d];
      const double weight = std::exp(score / std::sqrt(width));
      total += weight;
      for (int64_t d = 0; d < width; ++d) out[i * width + d] += weight * values[j * width + d];
    }
    for (int64_t d = 0; length > 0 && d < width; ++d) out[i * width + d] /= total;
  }
  return tensor_of(out, q.shape());
}

int main() {
  constexpr int64_t kSequences = 4;
  constexpr int64_t kPagesEach = 10;
  const Tensor q = randn({kSequences, 2, 4, 64}, bf16);
  const Tensor k = randn({kSequences * kPagesEach * kPage, 2, 64}, bf16);
  const Tensor v = randn(k.shape(), bf16);
  std::vector<int64_t> pages(kSequences * kPagesEach);
  std::iota(pages.begin(), pages.end(), 0);
  std::ranges::shuffle(pages, std::minstd_rand());
  const Tensor page_table = Tensor::from_integers(pages, {kSequences, kPagesEach}, i32, q.device());
  const Tensor lengths = Tensor::from_integers({150, 1, 64, 0}, {kSequences}, i32, q.device());

  check_close("paged_attention", paged_attention(q, k, v, page_table, lengths),
              plain_attention(q, k, v, page_table, lengths));
  check_against_interpreter(paged_attention, {q, k, v, page_table, lengths});
  if (q.device().is_cuda()) {
    constexpr int64_t kMany = 8192;
    const Tensor many = large_randn({kMany, 2, 4, 64}, bf16);
    const Tensor shared_pages = page_table.slice(0, 0, 1).broadcast({kMany, kPagesEach});
    check_repeatable("paged_attention", [&] {
      return std::vector{
          paged_attention(many, k, v, shared_pages, lengths.slice(0, 0, 1).broadcast({kMany}))};
    });
  }
  std::printf("paged_attention is right on %s\n", q.device().info().id.c_str());
}
