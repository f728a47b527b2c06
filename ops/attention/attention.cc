#include "weft/ops/attention/attention.h"

#include <absl/strings/str_cat.h>

#include <array>
#include <cmath>
#include <functional>
#include <numbers>

#include "weft/dsl/error.h"
#include "weft/jit/launch.h"
#include "weft/jit/tune/tuner.h"
#include "weft/ops/attention/config.h"
#include "weft/ops/check.h"

namespace weft::ops {
namespace {

using namespace dsl;
using Heaviest = PackedLayout::Heaviest;

/// One head's tile of a document.
struct HeadTile {
  Scalar head;
  Segment document;
  Scalar origin;
};

Grid<HeadTile> head_tiles(const In& list, const Scalar& heads, const AttentionConfig& c,
                          Location location = Location::current()) {
  const auto decode = [=](const Scalar& i) {
    const In entry = list[i / heads];
    return HeadTile{i % heads, {entry.at({0}), entry.at({1})}, entry.at({2})};
  };
  return Grid<HeadTile>(list.size(0) * heads, list.size(0) * heads, decode, location).scheduled(c.schedule);
}

/// A document's [tokens, d] of one head.
template <class AnyView>
AnyView sequence(const AnyView& view, const Segment& document, const Scalar& head) {
  return view.slice(document).select(1, head);
}

/// Hides the keys that come after their query. Only a tile on the diagonal pays for it.
void mask_future(Tile& scores, int query_axis, const Scalar& first_query, const Scalar& first_key) {
  const Tile rows = iota(scores.extent(0)).column();
  const Tile columns = iota(scores.extent(1));
  const Scalar lead = first_query - first_key;
  when(lead < scores.extent(1 - query_axis) - 1, [&] {
    scores = where(query_axis == 0 ? columns <= rows + lead : rows - lead <= columns, scores, -kInfinity);
  });
}

void attend(In q, In k, In v, In list, Scalar scale, Out out, Out log_sum, const AttentionConfig& c) {
  const Scalar factor = scale * std::numbers::log2e;
  for (auto [head, document, m] : head_tiles(list, q.size(1), c)) {
    const Scalar shared_head = head / (q.size(1) / k.size(1));
    const In keys = sequence(k, document, shared_head);
    const In values = sequence(v, document, shared_head);
    const Tile queries = sequence(q, document, head).load({m, 0}, {c.own, c.d});
    Tile top = full({c.own, 1}, -kInfinity);
    Tile total = zeros({c.own, 1});
    Tile acc = zeros({c.own, c.d});
    for (Scalar n : range(0, minimum(m + c.own, keys.size(0)), c.step).pipelined(c.stages)) {
      Tile scores = dot(queries, keys.load({n, 0}, {c.step, c.d}).transposed());
      mask_future(scores, 0, m, n);
      const Tile new_top = maximum(top, max(scores, 1) * factor);
      const Tile p = exp2(scores * factor - new_top);
      const Tile shrink = exp2(top - new_top);
      top = new_top;
      total = total * shrink + sum(p, 1);
      acc = dot(p.to(v.dtype()), values.load({n, 0}, {c.step, c.d}), acc * shrink);
    }
    sequence(out, document, head).store({m, 0}, acc * reciprocal(total));
    log_sum[head].slice(document).store({m}, (top + log2(total)).reshape({c.own}));
  }
}

/// Also gives `delta` = Σ dout·out, the term that a softmax's gradient subtracts from each row.
void attend_backward_queries(In q, In k, In v, In out, In dout, In log_sum, In list, Scalar scale, Out dq,
                             Out delta, const AttentionConfig& c) {
  const Scalar factor = scale * std::numbers::log2e;
  for (auto [head, document, m] : head_tiles(list, q.size(1), c)) {
    const Scalar shared_head = head / (q.size(1) / k.size(1));
    const In all_keys = sequence(k, document, shared_head);
    const In all_values = sequence(v, document, shared_head);
    const Tile queries = sequence(q, document, head).load({m, 0}, {c.own, c.d});
    const Tile gradients = sequence(dout, document, head).load({m, 0}, {c.own, c.d});
    const Tile normalizer = log_sum[head].slice(document).load({m}, {c.own}).column();
    const Tile mean = sum(gradients * sequence(out, document, head).load({m, 0}, {c.own, c.d}), 1);
    Tile acc = zeros({c.own, c.d});
    for (Scalar n : range(0, minimum(m + c.own, all_keys.size(0)), c.step).pipelined(c.stages)) {
      const Tile keys = all_keys.load({n, 0}, {c.step, c.d});
      const Tile values = all_values.load({n, 0}, {c.step, c.d});
      Tile scores = dot(queries, keys.transposed());
      const Tile dp = dot(gradients, values.transposed());
      mask_future(scores, 0, m, n);
      const Tile p = exp2(scores * factor - normalizer);
      acc = dot((p * (dp - mean)).to(k.dtype()), keys, acc);
    }
    sequence(dq, document, head).store({m, 0}, acc * scale);
    delta[head].slice(document).store({m}, mean.reshape({c.own}));
  }
}

/// Works on transposed scores, with a key in each row, so that they are the left operand of both sums.
void attend_backward_keys(In q, In k, In v, In dout, In log_sum, In delta, In list, Scalar scale, Out dk,
                          Out dv, const AttentionConfig& c) {
  const Scalar factor = scale * std::numbers::log2e;
  const Scalar group = q.size(1) / k.size(1);
  for (auto [shared_head, document, n] : head_tiles(list, k.size(1), c)) {
    const Tile keys = sequence(k, document, shared_head).load({n, 0}, {c.own, c.d});
    const Tile values = sequence(v, document, shared_head).load({n, 0}, {c.own, c.d});
    Tile dkeys = zeros({c.own, c.d});
    Tile dvalues = zeros({c.own, c.d});
    for (Scalar head : range(shared_head * group, (shared_head + 1) * group)) {
      for (Scalar m : range(n, document.end - document.begin, c.step).pipelined(c.stages)) {
        const Tile queries = sequence(q, document, head).load({m, 0}, {c.step, c.d});
        const Tile gradients = sequence(dout, document, head).load({m, 0}, {c.step, c.d});
        const Tile normalizer = log_sum[head].slice(document).load({m}, {c.step});
        const Tile mean = delta[head].slice(document).load({m}, {c.step});
        Tile scores = dot(keys, queries.transposed());
        const Tile dp = dot(values, gradients.transposed());
        mask_future(scores, 1, m, n);
        const Tile p = exp2(scores * factor - normalizer);
        const Tile ds = p * (dp - mean);
        dvalues = dot(p.to(q.dtype()), gradients, dvalues);
        dkeys = dot(ds.to(q.dtype()), queries, dkeys);
      }
    }
    sequence(dk, document, shared_head).store({n, 0}, dkeys * scale);
    sequence(dv, document, shared_head).store({n, 0}, dvalues);
  }
}

void check_inputs(Check& check, const Qkv& in, const PackedLayout& layout, float scale) {
  check.floats("q", in.q, {layout.tokens(), Check::kAny, Check::kAny});
  check.tensor("k", in.k, {layout.tokens(), Check::kAny, in.q.size(2)}, in.q.dtype());
  check.tensor("v", in.v, in.k.shape(), in.q.dtype());
  check.present("the layout", layout.positions());
  if (in.k.size(1) < 1 || in.q.size(1) % in.k.size(1) != 0) {
    throw ShapeError(
        check.message(absl::StrCat("k has ", in.k.size(1), " heads, needs a divisor of q's ", in.q.size(1))));
  }
  if (in.q.size(2) > kMaxHeadSize) {
    throw ShapeError(
        check.message(absl::StrCat("the head size is ", in.q.size(2), ", needs at most ", kMaxHeadSize)));
  }
  if (!std::isfinite(scale) || scale <= 0) {
    throw ValueError(check.message(absl::StrCat("scale is ", scale, ", needs to be positive and finite")));
  }
}

/// Runs one of the three kernels with its best configuration.
void run_pass(AttentionPass pass, const Qkv& in, const PackedLayout& layout, const tune::Tensors& outputs,
              const std::function<void(const AttentionConfig&, const tune::Tensors&)>& operate) {
  constexpr std::array kNames{"attention", "attention_dq", "attention_dkv"};
  const auto number = static_cast<size_t>(pass);
  // The passes have two, three and four products, each over half of a document's square.
  const double operations =
      static_cast<double>(number + 2) * static_cast<double>(in.q.elements() * layout.longest());
  tune::run({kNames.at(number),
             {in.q.size(1), in.k.size(1), in.q.size(2)},
             {layout.tokens(), layout.longest()},
             {in.q, in.k, in.v},
             outputs,
             operations},
            attention_configs(in.q.device().info(), pass, in.q.dtype(), in.q.size(2)), operate);
}

}  // namespace

AttentionResult attention(const Qkv& in, const PackedLayout& layout, float scale) {
  Check check("attention");
  check_inputs(check, in, layout, scale);
  const Tensor& q = in.q;
  AttentionResult result{Tensor::empty(q.shape(), q.dtype(), q.device()),
                         Tensor::empty({q.size(1), q.size(0)}, f32, q.device())};
  run_pass(AttentionPass::forward, in, layout, {result.out, result.log_sum},
           [&](const AttentionConfig& c, const tune::Tensors& to) {
             launch(attend, in.q, in.k, in.v, layout.tile_list(c.own, Heaviest::last), scale, to[0], to[1],
                    c);
           });
  return result;
}

void attention_backward(const Tensor& dout, const Qkv& in, const AttentionResult& result,
                        const PackedLayout& layout, float scale, const Qkv& gradients) {
  Check check("attention_backward");
  check_inputs(check, in, layout, scale);
  const auto& [q, k, v] = in;
  check.tensor("dout", dout, q.shape(), q.dtype());
  check.tensor("out", result.out, q.shape(), q.dtype());
  check.tensor("log_sum", result.log_sum, {q.size(1), q.size(0)}, f32);
  check.tensor("dq", gradients.q, q.shape(), q.dtype());
  check.tensor("dk", gradients.k, k.shape(), q.dtype());
  check.tensor("dv", gradients.v, v.shape(), q.dtype());

  const Tensor delta = Tensor::empty(result.log_sum.shape(), f32, q.device());
  run_pass(AttentionPass::query_gradient, in, layout, {gradients.q, delta},
           [&](const AttentionConfig& c, const tune::Tensors& to) {
             launch(attend_backward_queries, in.q, in.k, in.v, result.out, dout, result.log_sum,
                    layout.tile_list(c.own, Heaviest::last), scale, to[0], to[1], c);
           });
  run_pass(AttentionPass::key_value_gradient, in, layout, {gradients.k, gradients.v},
           [&](const AttentionConfig& c, const tune::Tensors& to) {
             launch(attend_backward_keys, in.q, in.k, in.v, dout, result.log_sum, delta,
                    layout.tile_list(c.own, Heaviest::first), scale, to[0], to[1], c);
           });
}

}  // namespace weft::ops
