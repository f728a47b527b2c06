#include "weft/ops/hybrid/sparse_attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <optional>

#include "weft/ops/elementwise/sum.h"
#include "weft/ops/hybrid/key_gradients.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;
using Limits = std::numeric_limits<float>;

void attend_lists(In q, In table, std::optional<In> sink, In rows, In counts, Scalar scale, Out out,
                  Out log_sum, const ListConfig& c) {
  const Scalar factor = scale * std::numbers::log2e;
  for (const std::array<Scalar, 2> origin : token_heads(q, c)) {
    const Scalar& token = origin[0];
    const Scalar& head = origin[1];
    const Tile queries = q[token].load({head, 0}, {c.heads, c.d});
    const Tile floor = sink ? sink->load({head}, {c.heads}).column() * std::numbers::log2e
                            : full({c.heads, 1}, Limits::lowest());
    Tile top = floor;
    // Summed along the row only at the end, since on a GPU a row may span warps.
    Tile totals = zeros({c.heads, c.step});
    Tile acc = zeros({c.heads, c.d});
    for_each_step(rows, counts, table, token, c, [&](const KeyStep& step) {
      const Tile scores = where(step.present, dot(queries, step.keys.transposed()) * factor, -kInfinity);
      const Tile new_top = maximum(top, max(scores, 1));
      const Tile p = exp2(scores - new_top);
      const Tile shrink = exp2(top - new_top);
      top = new_top;
      totals = totals * shrink + p;
      acc = dot(p.to(q.dtype()), step.keys, acc * shrink);
    });
    // Without a sink the floor counts only for a query that has no keys, and keeps its output zero.
    const Tile total = sum(totals, 1) + exp2(floor - top);
    out[token].store({head, 0}, acc * reciprocal(total));
    log_sum[token].store({head}, (top + log2(total)).reshape({c.heads}));
  }
}

/// `delta` = Σ dout·out is what a softmax's gradient subtracts from each row. It is all that the sink gets.
void softmax_deltas(In dout, In out, In log_sum, std::optional<In> sink, Out delta, Out dsink_terms,
                    const RowTile& tile) {
  for (const auto [token, head] : tiles(out.size(0), 1, out.size(1), tile.rows)) {
    const Tile products =
        dout[token].load({head, 0}, tile.shape()) * out[token].load({head, 0}, tile.shape());
    const Tile mean = sum(products, 1).reshape({tile.rows});
    delta[token].store({head}, mean);
    if (sink) {
      const Tile logit = sink->load({head}, {tile.rows}) * std::numbers::log2e;
      dsink_terms[token].store({head}, -mean * exp2(logit - log_sum[token].load({head}, {tile.rows})));
    }
  }
}

/// Also keeps the probabilities and the gradients of q·key, from which the keys get theirs.
void attend_lists_backward(In dout, In q, In table, In log_sum, In delta, In rows, In counts, Scalar scale,
                           Out dq, Out probabilities, Out dproducts, const ListConfig& c) {
  const Scalar factor = scale * std::numbers::log2e;
  for (const std::array<Scalar, 2> origin : token_heads(q, c)) {
    const Scalar& token = origin[0];
    const Scalar& head = origin[1];
    const Tile queries = q[token].load({head, 0}, {c.heads, c.d});
    const Tile gradients = dout[token].load({head, 0}, {c.heads, c.d});
    const Tile normalizer = log_sum[token].load({head}, {c.heads}).column();
    const Tile mean = delta[token].load({head}, {c.heads}).column();
    Tile acc = zeros({c.heads, c.d});
    for_each_step(rows, counts, table, token, c, [&](const KeyStep& step) {
      const Tile scores = dot(queries, step.keys.transposed());
      const Tile dp = dot(gradients, step.keys.transposed());
      const Tile p = where(step.present, exp2(scores * factor - normalizer), 0.0F);
      const Tile ds = (p * (dp - mean) * scale).to(q.dtype());
      probabilities[token].store({head, step.slot}, p);
      dproducts[token].store({head, step.slot}, ds);
      acc = dot(ds, step.keys, acc);
    });
    dq[token].store({head, 0}, acc);
  }
}

void check_inputs(Check& check, const SparseAttentionInput& in, const KeyChoice& choice) {
  check_queries_and_keys(check, in.q, in.keys, choice);
  if (in.sink.defined()) check.floats("sink", in.sink, {in.q.size(1)});
}

float score_scale(const Tensor& q) { return 1 / std::sqrt(static_cast<float>(q.size(2))); }

}  // namespace

SparseAttentionResult sparse_attention(const SparseAttentionInput& in, const KeyChoice& choice) {
  Check check("sparse_attention");
  check_inputs(check, in, choice);
  const Tensor& q = in.q;
  SparseAttentionResult result{Tensor::empty_like(q), Tensor::empty({q.size(0), q.size(1)}, f32, q.device())};
  for_each_chunk(choice, /*slot_bytes=*/0, [&](const KeyLists& lists) {
    launch(attend_lists, lists.part(q), in.keys, in.sink, lists.rows, lists.counts, score_scale(q),
           lists.part(result.out), lists.part(result.log_sum), list_config(q, /*held=*/1));
  });
  return result;
}

SparseAttentionGradients sparse_attention_backward(const Tensor& dout, const SparseAttentionInput& in,
                                                   const SparseAttentionResult& result,
                                                   const KeyChoice& choice, const Destination& dsink) {
  Check check("sparse_attention_backward");
  check_inputs(check, in, choice);
  const Tensor& q = in.q;
  const int64_t heads = q.size(1);
  check.tensor("dout", dout, q.shape(), q.dtype());
  check.tensor("out", result.out, q.shape(), q.dtype());
  check.tensor("log_sum", result.log_sum, {q.size(0), heads}, f32);
  if (dsink.wanted()) check.present("sink", in.sink);

  const Device device = q.device();
  const Tensor delta = Tensor::empty(result.log_sum.shape(), f32, device);
  const Tensor dsink_terms = Tensor::empty(delta.shape(), f32, device);
  RowTile tile = whole_row_tile(device, q.size(2), /*per_thread=*/32);
  tile.rows = std::min(tile.rows, next_power_of_two(heads));
  launch(softmax_deltas, dout, result.out, result.log_sum, in.sink, delta, dsink_terms, tile);
  sum_leading(dsink_terms, dsink);

  SparseAttentionGradients gradients{Tensor::empty(q.shape(), q.dtype(), device),
                                     Tensor::zeros(in.keys.shape(), f32, device)};
  for_each_chunk(choice, (2 * heads + q.size(2)) * size_of(q.dtype()), [&](const KeyLists& lists) {
    const KeyTerm as_value{lists.for_heads(heads, q.dtype()), lists.part(dout)};
    const KeyTerm as_key{lists.for_heads(heads, q.dtype()), lists.part(q)};
    launch(attend_lists_backward, as_value.vectors, as_key.vectors, in.keys, lists.part(result.log_sum),
           lists.part(delta), lists.rows, lists.counts, score_scale(q), lists.part(gradients.q),
           as_value.weights, as_key.weights, list_config(q, /*held=*/2));
    add_key_gradients(lists, as_value, as_key, gradients.keys);
  });
  return gradients;
}

}  // namespace weft::ops
