#include "weft/ops/attention/kernels.h"

#include <numbers>

#include "weft/ops/attention/head_block.h"
#include "weft/ops/attention/online_softmax.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

/// One head's tile of a document.
struct HeadTile {
  Scalar head;
  Segment document;
  Scalar origin;
};

/// Instances that run together belong to one band of heads, and so share their loads in the cache. The list
/// has the longest tiles first, and the bands walk it in alternate directions, the last one forwards. The
/// work then changes smoothly from one instance to the next, which a persistent kernel's zigzag order evens
/// out.
Grid<HeadTile> head_tiles(const In& list, const Scalar& heads, const Scalar& band, const AttentionConfig& c,
                          Location location = Location::current()) {
  const Scalar tiles = list.size(0);
  const auto decode = [=](const Scalar& i) {
    const Scalar first_head = i / (tiles * band) * band;
    const Scalar place = i / band % tiles;
    const In entry = list[where((heads - first_head) / band % 2 == 1, place, tiles - 1 - place)];
    return HeadTile{first_head + i % band, {entry.at({0}), entry.at({1})}, entry.at({2})};
  };
  return Grid<HeadTile>(tiles * heads, tiles * heads, decode, location).scheduled(c.schedule);
}

/// A document's [tokens, channels] of one head.
template <class AnyView>
AnyView sequence(const AnyView& view, const Segment& document, const Scalar& head) {
  return view.slice(document).select(1, head);
}

/// Only a tile on an edge of the mask pays for this.
void apply_mask(CausalMask mask, Tile& scores, int query_axis, const Scalar& first_query,
                const Scalar& first_key) {
  const Tile rows = iota(scores.extent(0)).column();
  const Tile columns = iota(scores.extent(1));
  const Scalar lead = first_query - first_key;
  when(lead < scores.extent(1 - query_axis) - 1, [&] {
    scores = where(query_axis == 0 ? columns <= rows + lead : rows - lead <= columns, scores, -kInfinity);
  });
  if (mask.window == 0) return;
  when(lead > mask.window - scores.extent(query_axis), [&] {
    scores =
        where((query_axis == 0 ? rows - columns : columns - rows) < mask.window - lead, scores, -kInfinity);
  });
}

/// The steps over the keys that a block of queries from `m` on sees.
Range visible_keys(CausalMask mask, const Scalar& m, const Scalar& length, const AttentionConfig& c) {
  const Scalar first =
      mask.window == 0 ? Scalar(0) : Scalar(maximum(m - (mask.window - 1), 0) / c.step * c.step);
  return range(first, minimum(m + c.block, length), c.step).pipelined(c.stages);
}

/// The steps over the queries that see a block of keys from `n` on.
Range seeing_queries(CausalMask mask, const Scalar& n, const Scalar& length, const AttentionConfig& c) {
  const Scalar end = mask.window == 0 ? length : Scalar(minimum(n + (c.block + mask.window - 1), length));
  return range(n, end, c.step).pipelined(c.stages);
}

}  // namespace

void attend(In q, In k, In v, std::optional<In> sinks, In list, Scalar band, Scalar scale, Out out, Out lse,
            CausalMask mask, const AttentionConfig& c) {
  const Scalar factor = scale * std::numbers::log2e;
  for (auto [head, document, m] : head_tiles(list, q.size(1), band, c)) {
    const Scalar kv_head = head / (q.size(1) / k.size(1));
    const In keys = sequence(k, document, kv_head);
    const In values = sequence(v, document, kv_head);
    const auto queries = HeadBlock::load(sequence(q, document, head), m, c.block, c.key_width);
    OnlineSoftmax softmax(c);
    if (sinks) softmax.start_with_sink(sinks->at({head}).to(f32));
    for (Scalar n : visible_keys(mask, m, keys.size(0), c)) {
      Tile scores = queries.dot_transposed(HeadBlock::load(keys, n, c.step, c.key_width));
      apply_mask(mask, scores, 0, m, n);
      softmax.add(scores, factor, values, n);
    }
    softmax.normalize();
    softmax.acc.store(sequence(out, document, head), m);
    lse[head].slice(document).store({m}, (softmax.top + log2(softmax.total)).reshape({c.block}));
  }
}

void attend_backward_queries(In q, In k, In v, In out, In dout, In lse, In list, Scalar band, Scalar scale,
                             Out dq, Out delta, CausalMask mask, const AttentionConfig& c) {
  const Scalar factor = scale * std::numbers::log2e;
  for (auto [head, document, m] : head_tiles(list, q.size(1), band, c)) {
    const Scalar kv_head = head / (q.size(1) / k.size(1));
    const In all_keys = sequence(k, document, kv_head);
    const In all_values = sequence(v, document, kv_head);
    const auto queries = HeadBlock::load(sequence(q, document, head), m, c.block, c.key_width);
    const auto gradients = HeadBlock::load(sequence(dout, document, head), m, c.block, c.value_width);
    const Tile normalizer = lse[head].slice(document).load({m}, {c.block}).column();
    const Tile mean =
        gradients.dot_rows(HeadBlock::load(sequence(out, document, head), m, c.block, c.value_width));
    auto acc = HeadBlock::zeros(c.block, c.key_width);
    for (Scalar n : visible_keys(mask, m, all_keys.size(0), c)) {
      const auto keys = HeadBlock::load(all_keys, n, c.step, c.key_width);
      const auto load_values = [&] { return HeadBlock::load(all_values, n, c.step, c.value_width); };
      std::optional<HeadBlock> values;
      if (!c.separate_rings) values = load_values();
      Tile scores = queries.dot_transposed(keys);
      if (!values) values = load_values();
      const Tile dp = gradients.dot_transposed(*values);
      apply_mask(mask, scores, 0, m, n);
      const Tile p = exp2(scores * factor - normalizer);
      acc.add_dot(p * (dp - mean), keys);
    }
    acc.scale(scale);
    acc.store(sequence(dq, document, head), m);
    delta[head].slice(document).store({m}, mean.reshape({c.block}));
  }
}

// The scores are transposed, with a key in each row, so that they are the left operand of both sums.
void attend_backward_keys(In q, In k, In v, In dout, In lse, In delta, In list, Scalar band, Scalar scale,
                          std::optional<Out> dk, std::optional<Out> dv, CausalMask mask,
                          const AttentionConfig& c) {
  const Scalar factor = scale * std::numbers::log2e;
  const Scalar parts = (dk ? *dk : dv.value()).size(1);
  const Scalar group = q.size(1) / parts;
  for (auto [part, document, n] : head_tiles(list, parts, band, c)) {
    const Scalar kv_head = part / (parts / k.size(1));
    const auto keys = HeadBlock::load(sequence(k, document, kv_head), n, c.block, c.key_width);
    const auto values = HeadBlock::load(sequence(v, document, kv_head), n, c.block, c.value_width);
    // The compiler drops all that only an absent gradient needs.
    auto dkeys = HeadBlock::zeros(c.block, c.key_width);
    auto dvalues = HeadBlock::zeros(c.block, c.value_width);
    for (Scalar head : range(part * group, (part + 1) * group)) {
      const In all_gradients = sequence(dout, document, head);
      for (Scalar m : seeing_queries(mask, n, document.end - document.begin, c)) {
        const auto queries = HeadBlock::load(sequence(q, document, head), m, c.step, c.key_width);
        const auto load_gradients = [&] { return HeadBlock::load(all_gradients, m, c.step, c.value_width); };
        std::optional<HeadBlock> gradients;
        if (!c.separate_rings) gradients = load_gradients();
        const Tile normalizer = lse[head].slice(document).load({m}, {c.step});
        const Tile mean = delta[head].slice(document).load({m}, {c.step});
        Tile scores = keys.dot_transposed(queries);
        if (!gradients) gradients = load_gradients();
        const Tile dp = values.dot_transposed(*gradients);
        // This first use brings it from shared memory while the tensor cores are at work.
        const Tile shift = -normalizer;
        apply_mask(mask, scores, 1, m, n);
        const Tile p = exp2(scores * factor + shift);
        const Tile ds = p * (dp - mean);
        dvalues.add_dot(p, *gradients);
        dkeys.add_dot(ds, queries);
      }
    }
    dkeys.scale(scale);
    if (dk) dkeys.store(sequence(*dk, document, part), n);
    if (dv) dvalues.store(sequence(*dv, document, part), n);
  }
}

void sum_head_parts(In parts, Out out, int64_t width) {
  constexpr int64_t kElements = 2048;
  const Shape shape{kElements / width, width};
  const Scalar splits = parts.size(1) / out.size(1);
  for (auto [token, head] : tiles(out.size(0), shape[0], out.size(1), 1)) {
    Tile total = zeros(shape);
    for (const Scalar part : range(head * splits, (head + 1) * splits))
      total += parts.select(1, part).load({token, 0}, shape);
    out.select(1, head).store({token, 0}, total);
  }
}

void attend_backward_sinks(In sinks, In lse, In delta, InOut dsinks, bool accumulate) {
  constexpr int64_t kTokens = 1024;
  for (const Scalar head : grid(sinks.size(0))) {
    const Scalar sink = sinks.at({head}).to(f32) * std::numbers::log2e;
    Tile terms = zeros({kTokens});
    for (const Scalar token : range(0, lse.size(1), kTokens))
      terms -=
          exp2(sink - lse[head].load({token}, {kTokens}, kInfinity)) * delta[head].load({token}, {kTokens});
    deposit(dsinks, {head}, sum(terms, 0), accumulate);
  }
}

}  // namespace weft::ops
