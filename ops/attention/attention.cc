#include "weft/ops/attention/attention.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <numbers>

#include "weft/dsl/error.h"
#include "weft/jit/launch.h"
#include "weft/jit/tune/tuner.h"
#include "weft/ops/attention/config.h"
#include "weft/ops/attention/tile_lists.h"
#include "weft/ops/check.h"

namespace weft::ops {
namespace {

using namespace dsl;
using Heaviest = TileLists::Heaviest;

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

/// Which keys a query sees: none after itself, and with a `window` above 0 only the last so many.
struct Sight {
  int64_t window = 0;

  /// Only a tile on an edge of the band pays for this.
  void mask(Tile& scores, int query_axis, const Scalar& first_query, const Scalar& first_key) const {
    const Tile rows = iota(scores.extent(0)).column();
    const Tile columns = iota(scores.extent(1));
    const Scalar lead = first_query - first_key;
    when(lead < scores.extent(1 - query_axis) - 1, [&] {
      scores = where(query_axis == 0 ? columns <= rows + lead : rows - lead <= columns, scores, -kInfinity);
    });
    if (window == 0) return;
    when(lead > window - scores.extent(query_axis), [&] {
      scores = where((query_axis == 0 ? rows - columns : columns - rows) < window - lead, scores, -kInfinity);
    });
  }

  /// The steps over the keys that a tile of queries from `m` on sees.
  [[nodiscard]] Range keys(const Scalar& m, const Scalar& length, const AttentionConfig& c) const {
    const Scalar first = window == 0 ? Scalar(0) : Scalar(maximum(m - (window - 1), 0) / c.step * c.step);
    return range(first, minimum(m + c.own, length), c.step).pipelined(c.stages);
  }

  /// The steps over the queries that see a tile of keys from `n` on.
  [[nodiscard]] Range queries(const Scalar& n, const Scalar& length, const AttentionConfig& c) const {
    const Scalar end = window == 0 ? length : Scalar(minimum(n + (c.own + window - 1), length));
    return range(n, end, c.step).pipelined(c.stages);
  }

  bool operator==(const Sight&) const = default;
};

/// Values weighed by a softmax whose scores come a step at a time.
struct RunningSoftmax {
  /// `top` starts finite, since a window may hide all of a row's first step.
  explicit RunningSoftmax(const AttentionConfig& c)
      : top(full({c.own, 1}, std::numeric_limits<float>::lowest())),
        total(zeros({c.own, 1})),
        acc(zeros({c.own, c.d})) {}

  void add(const Tile& scores, const Scalar& factor, const In& values, const Scalar& first) {
    const Tile new_top = maximum(top, max(scores, 1) * factor);
    const Tile p = exp2(scores * factor - new_top);
    const Tile shrink = exp2(top - new_top);
    top = new_top;
    total = total * shrink + sum(p, 1);
    acc = dot(p.to(values.dtype()), values.load({first, 0}, {scores.extent(1), acc.extent(1)}), acc * shrink);
  }

  [[nodiscard]] Tile result() const { return acc * reciprocal(total); }

  Tile top;
  Tile total;
  Tile acc;
};

void attend(In q, In k, In v, In list, Scalar scale, Out out, Out log_sum, Sight sight,
            const AttentionConfig& c) {
  const Scalar factor = scale * std::numbers::log2e;
  for (auto [head, document, m] : head_tiles(list, q.size(1), c)) {
    const Scalar shared_head = head / (q.size(1) / k.size(1));
    const In keys = sequence(k, document, shared_head);
    const In values = sequence(v, document, shared_head);
    const Tile queries = sequence(q, document, head).load({m, 0}, {c.own, c.d});
    RunningSoftmax softmax(c);
    for (Scalar n : sight.keys(m, keys.size(0), c)) {
      Tile scores = dot(queries, keys.load({n, 0}, {c.step, c.d}).transposed());
      sight.mask(scores, 0, m, n);
      softmax.add(scores, factor, values, n);
    }
    sequence(out, document, head).store({m, 0}, softmax.result());
    log_sum[head].slice(document).store({m}, (softmax.top + log2(softmax.total)).reshape({c.own}));
  }
}

/// q and `out` are [kv_heads, group, d]: the heads that share their keys are the rows of one tile.
void attend_from_last(In q, In k, In v, Scalar scale, Out out, const AttentionConfig& c) {
  const Scalar factor = scale * std::numbers::log2e;
  for (auto [shared_head, m] : tiles(q.size(0), 1, q.size(1), c.own).scheduled(c.schedule)) {
    const Tile queries = q[shared_head].load({m, 0}, {c.own, c.d});
    RunningSoftmax softmax(c);
    for (Scalar n : range(0, k.size(0), c.step).pipelined(c.stages)) {
      const Tile scores = dot(queries, k.select(1, shared_head).load({n, 0}, {c.step, c.d}).transposed());
      softmax.add(where(iota(c.step) < k.size(0) - n, scores, -kInfinity), factor, v.select(1, shared_head),
                  n);
    }
    out[shared_head].store({m, 0}, softmax.result());
  }
}

/// Also gives `delta` = Σ dout·out, the term that a softmax's gradient subtracts from each row.
void attend_backward_queries(In q, In k, In v, In out, In dout, In log_sum, In list, Scalar scale, Out dq,
                             Out delta, Sight sight, const AttentionConfig& c) {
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
    for (Scalar n : sight.keys(m, all_keys.size(0), c)) {
      const Tile keys = all_keys.load({n, 0}, {c.step, c.d});
      const Tile values = all_values.load({n, 0}, {c.step, c.d});
      Tile scores = dot(queries, keys.transposed());
      const Tile dp = dot(gradients, values.transposed());
      sight.mask(scores, 0, m, n);
      const Tile p = exp2(scores * factor - normalizer);
      acc = dot((p * (dp - mean)).to(k.dtype()), keys, acc);
    }
    sequence(dq, document, head).store({m, 0}, acc * scale);
    delta[head].slice(document).store({m}, mean.reshape({c.own}));
  }
}

/// Works on transposed scores, with a key in each row, so that they are the left operand of both sums.
void attend_backward_keys(In q, In k, In v, In dout, In log_sum, In delta, In list, Scalar scale, Out dk,
                          Out dv, Sight sight, const AttentionConfig& c) {
  const Scalar factor = scale * std::numbers::log2e;
  const Scalar group = q.size(1) / k.size(1);
  for (auto [shared_head, document, n] : head_tiles(list, k.size(1), c)) {
    const Tile keys = sequence(k, document, shared_head).load({n, 0}, {c.own, c.d});
    const Tile values = sequence(v, document, shared_head).load({n, 0}, {c.own, c.d});
    Tile dkeys = zeros({c.own, c.d});
    Tile dvalues = zeros({c.own, c.d});
    for (Scalar head : range(shared_head * group, (shared_head + 1) * group)) {
      for (Scalar m : sight.queries(n, document.end - document.begin, c)) {
        const Tile queries = sequence(q, document, head).load({m, 0}, {c.step, c.d});
        const Tile gradients = sequence(dout, document, head).load({m, 0}, {c.step, c.d});
        const Tile normalizer = log_sum[head].slice(document).load({m}, {c.step});
        const Tile mean = delta[head].slice(document).load({m}, {c.step});
        Tile scores = dot(keys, queries.transposed());
        const Tile dp = dot(values, gradients.transposed());
        sight.mask(scores, 1, m, n);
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

void check_inputs(Check& check, const Qkv& in, int64_t queries, int64_t keys) {
  check.floats("q", in.q, {queries, Check::kAny, Check::kAny});
  check.tensor("k", in.k, {keys, Check::kAny, in.q.size(2)}, in.q.dtype());
  check.tensor("v", in.v, in.k.shape(), in.q.dtype());
  if (in.k.size(1) < 1 || in.q.size(1) % in.k.size(1) != 0) {
    throw ShapeError(
        check.message(absl::StrCat("k has ", in.k.size(1), " heads, needs a divisor of q's ", in.q.size(1))));
  }
  if (in.q.size(2) < 1 || in.q.size(2) > kMaxHeadSize) {
    throw ShapeError(check.message(
        absl::StrCat("the head size is ", in.q.size(2), ", needs to be from 1 to ", kMaxHeadSize)));
  }
}

void check_inputs(Check& check, const Qkv& in, const PackedLayout& layout) {
  check.present("the layout", layout.positions());
  check_inputs(check, in, layout.tokens(), layout.tokens());
}

/// Gives the scale.
float check_options(const Check& check, const Qkv& in, const AttentionOptions& options) {
  check.within("window", static_cast<double>(options.window), 0, 1 << 30);
  const float scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(in.q.size(2))));
  if (!std::isfinite(scale) || scale <= 0) {
    throw ValueError(check.message(absl::StrCat("scale is ", scale, ", needs to be positive and finite")));
  }
  return scale;
}

/// Runs one of the three kernels with its best configuration.
void run_pass(AttentionPass pass, const Qkv& in, const PackedLayout& layout, Sight sight,
              const tune::Tensors& outputs,
              const std::function<void(const AttentionConfig&, const tune::Tensors&)>& operate) {
  constexpr std::array kNames{"attention", "attention_dq", "attention_dkv"};
  const auto number = static_cast<size_t>(pass);
  const Tensor& q = in.q;
  // A query has half of its document's keys on average, or fewer through a window.
  const auto length = static_cast<double>(layout.longest());
  const double band = sight.window == 0 ? length : std::min(length, static_cast<double>(sight.window));
  const double keys = band * (1 - band / (2 * std::max(length, 1.0)));
  // The passes have two, three and four products.
  const double operations = 2 * static_cast<double>(number + 2) * static_cast<double>(q.elements()) * keys;
  Shape sizes{q.size(1), in.k.size(1), q.size(2)};
  if (sight.window > 0) sizes.push_back(sight.window);
  const DeviceInfo& device = q.device().info();
  tune::run(
      {kNames.at(number), sizes, {layout.tokens(), layout.longest()}, {q, in.k, in.v}, outputs, operations},
      default_attention_config(device, pass, q.dtype(), q.size(2)),
      [&] { return attention_configs(device, pass, q.dtype(), q.size(2)); }, operate);
}

}  // namespace

AttentionResult attention(const Qkv& in, const PackedLayout& layout, const AttentionOptions& options) {
  Check check("attention");
  check_inputs(check, in, layout);
  const float scale = check_options(check, in, options);
  const Sight sight{options.window};
  const Tensor& q = in.q;
  AttentionResult result{Tensor::empty(q.shape(), q.dtype(), q.device()),
                         Tensor::empty({q.size(1), q.size(0)}, f32, q.device())};
  run_pass(AttentionPass::forward, in, layout, sight, {result.out, result.log_sum},
           [&](const AttentionConfig& c, const tune::Tensors& to) {
             launch(attend, in.q, in.k, in.v, TileLists::of(layout, c.own, Heaviest::last), scale, to[0],
                    to[1], sight, c);
           });
  return result;
}

void attention_backward(const Tensor& dout, const Qkv& in, const AttentionResult& result,
                        const PackedLayout& layout, const Qkv& gradients, const AttentionOptions& options) {
  Check check("attention_backward");
  check_inputs(check, in, layout);
  const float scale = check_options(check, in, options);
  const Sight sight{options.window};
  const auto& [q, k, v] = in;
  check.tensor("dout", dout, q.shape(), q.dtype());
  check.tensor("out", result.out, q.shape(), q.dtype());
  check.tensor("log_sum", result.log_sum, {q.size(1), q.size(0)}, f32);
  check.tensor("dq", gradients.q, q.shape(), q.dtype());
  check.tensor("dk", gradients.k, k.shape(), q.dtype());
  check.tensor("dv", gradients.v, v.shape(), q.dtype());

  const Tensor delta = Tensor::empty(result.log_sum.shape(), f32, q.device());
  run_pass(AttentionPass::query_gradient, in, layout, sight, {gradients.q, delta},
           [&](const AttentionConfig& c, const tune::Tensors& to) {
             launch(attend_backward_queries, in.q, in.k, in.v, result.out, dout, result.log_sum,
                    TileLists::of(layout, c.own, Heaviest::last), scale, to[0], to[1], sight, c);
           });
  run_pass(AttentionPass::key_value_gradient, in, layout, sight, {gradients.k, gradients.v},
           [&](const AttentionConfig& c, const tune::Tensors& to) {
             launch(attend_backward_keys, in.q, in.k, in.v, dout, result.log_sum, delta,
                    TileLists::of(layout, c.own, Heaviest::first), scale, to[0], to[1], sight, c);
           });
}

Tensor attention_of_last(const Qkv& in, const AttentionOptions& options) {
  Check check("attention_of_last");
  check_inputs(check, in, 1, Check::kAny);
  const float scale = check_options(check, in, options);
  const int64_t end = in.k.size(0);
  check.positive("the number of keys", static_cast<double>(end));
  const int64_t begin = options.window == 0 ? 0 : std::max<int64_t>(end - options.window, 0);
  const Tensor& q = in.q;
  Tensor out = Tensor::empty(q.shape(), q.dtype(), q.device());
  const Shape grouped{in.k.size(1), q.size(1) / in.k.size(1), q.size(2)};
  launch(attend_from_last, q.reshape(grouped), in.k.slice(0, begin, end), in.v.slice(0, begin, end), scale,
         out.reshape(grouped), last_token_config(q.dtype(), q.size(2)));
  return out;
}

}  // namespace weft::ops
