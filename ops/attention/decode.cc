// A few queries give a GPU too few instances, so the keys are split too, as in Flash-Decoding. Each split
// leaves its own softmax, and a second kernel merges them. A split has a fixed number of keys, and an empty
// one adds exact zeros, so a query's result is the same however long the other texts are.
#include "weft/ops/attention/decode.h"

#include <algorithm>
#include <numbers>
#include <optional>

#include "weft/jit/launch.h"
#include "weft/ops/attention/check_heads.h"
#include "weft/ops/attention/config.h"
#include "weft/ops/attention/online_softmax.h"

namespace weft::ops {
namespace {

using namespace dsl;

constexpr int64_t kKeysInSplit = 256;

void append_kernel(const In& k, const std::optional<In>& v, const In& slots, const In& positions,
                   const Out& cached_k, const std::optional<Out>& cached_v, int64_t width) {
  constexpr int64_t kHeads = 8;
  for (auto [token, head] : tiles(k.size(0), 1, k.size(1), kHeads)) {
    const Scalar slot = slots.at({token});
    const Scalar position = positions.at({token});
    cached_k[slot][position].store({head, 0}, k[token].load({head, 0}, {kHeads, width}));
    if (v && cached_v)
      (*cached_v)[slot][position].store({head, 0}, (*v)[token].load({head, 0}, {kHeads, width}));
  }
}

/// q is [T,kv_heads,group,d]: the heads that share their keys are the rows of one tile. `out` is
/// [T,splits,kv_heads,group,dv]. With `statistics` [T,splits,kv_heads,group,2], which gets each softmax's
/// largest exponent and its sum, `out` is not yet divided by that sum. `sinks` is [kv_heads,group].
void decode_kernel(const In& q, const In& k, const In& v, const std::optional<In>& sinks, const In& slots,
                   const In& positions, const Scalar& window, const Scalar& scale, const Out& out,
                   const std::optional<Out>& statistics, const AttentionConfig& c) {
  const Scalar factor = scale * std::numbers::log2e;
  const Scalar row_tiles = ceil_div(q.size(2), c.block);
  for (auto [token, split, tile] :
       grid(q.size(0), out.size(1), q.size(1) * row_tiles).scheduled(c.schedule)) {
    const Scalar kv_head = tile / row_tiles;
    const Scalar m = tile % row_tiles * c.block;
    const Scalar slot = slots.at({token});
    const Scalar end = positions.at({token}) + 1;
    const Scalar first = maximum(end - window, 0) + split * kKeysInSplit;
    const Segment own{first, minimum(first + kKeysInSplit, end)};
    const In keys = k[slot].slice(own).select(1, kv_head);
    const In values = v[slot].slice(own).select(1, kv_head);
    const auto queries = HeadBlock::load(q[token][kv_head], m, c.block, c.key_width);
    OnlineSoftmax softmax(c);
    if (sinks)
      softmax.start_with_sink(
          where(split == 0, (*sinks)[kv_head].load({m}, {c.block}).to(f32).column(), -kInfinity));
    for (Scalar n : range(0, keys.size(0), c.step).pipelined(c.stages)) {
      const Tile scores = queries.dot_transposed(HeadBlock::load(keys, n, c.step, c.key_width));
      softmax.add(where(iota(c.step) < keys.size(0) - n, scores, -kInfinity), factor, values, n);
    }
    if (statistics) {
      (*statistics)[token][split][kv_head].store({m, 0}, softmax.top);
      (*statistics)[token][split][kv_head].store({m, 1}, softmax.total);
    } else {
      softmax.normalize();
    }
    softmax.acc.store(out[token][split][kv_head], m);
  }
}

/// `partials` is [T,splits,heads,dv], `statistics` [T,splits,heads,2] and `out` [T,heads,dv].
void merge_splits_kernel(const In& partials, const In& statistics, const Out& out, int64_t width) {
  constexpr int64_t kSplits = 8;
  for (auto [token, head] : grid(out.size(0), out.size(1))) {
    const In parts = partials[token].select(1, head);
    const In sums = statistics[token].select(1, head);
    Tile tops = full({kSplits, 1}, -kInfinity);
    for (Scalar split : range(0, parts.size(0), kSplits))
      tops = maximum(tops, sums.load({split, 0}, {kSplits, 1}, -kInfinity));
    const Scalar top = max(tops);
    Tile totals = zeros({kSplits, 1});
    Tile acc = zeros({kSplits, width});
    for (Scalar split : range(0, parts.size(0), kSplits)) {
      const Tile split_top = sums.load({split, 0}, {kSplits, 1}, -kInfinity);
      const Tile weight = exp2(split_top - top);
      totals += weight * sums.load({split, 1}, {kSplits, 1});
      acc += weight * parts.load({split, 0}, {kSplits, width});
    }
    out[token].store({head, 0}, sum(acc, 0) * reciprocal(sum(totals)));
  }
}

void check_cache(Check& check, const KvCache& cache, const CachePlaces& places, int64_t tokens) {
  check.floats("the cached keys", cache.k, {Check::kAny, Check::kAny, Check::kAny, Check::kAny});
  check.tensor("the cached values", cache.v, {cache.k.size(0), cache.k.size(1), cache.k.size(2), Check::kAny},
               cache.k.dtype());
  check.tensor("slots", places.slots, {tokens}, i32);
  check.tensor("positions", places.positions, {tokens}, i32);
  check.within("the longest text", static_cast<double>(places.longest), 1,
               static_cast<double>(cache.k.size(1)));
}

}  // namespace

void append_to_cache(const Tensor& k, const Tensor& v, const CachePlaces& places, const KvCache& cache) {
  Check check("append_to_cache");
  check.floats("k", k, {Check::kAny, Check::kAny, Check::kAny});
  check_cache(check, cache, places, k.size(0));
  check.tensor("k", k, {k.size(0), cache.k.size(2), cache.k.size(3)}, cache.k.dtype());
  if (v.defined()) check.tensor("v", v, {k.size(0), cache.v.size(2), cache.v.size(3)}, cache.v.dtype());
  launch(append_kernel, k, v, places.slots, places.positions, cache.k, v.defined() ? cache.v : Tensor(),
         next_power_of_two(std::max(k.size(2), cache.v.size(3))));
}

Tensor decode_attention(const Tensor& q, const KvCache& cache, const CachePlaces& places,
                        const AttentionOptions& options) {
  Check check("decode_attention");
  check.floats("q", q, {Check::kAny, Check::kAny, Check::kAny});
  check_cache(check, cache, places, q.size(0));
  check.positive("the number of slots", static_cast<double>(cache.k.size(0)));
  const float scale =
      check_heads(check, {q, cache.k.select(0, 0), cache.v.select(0, 0)}, options, kMaxCachedKeySize);
  const int64_t window = options.window == 0 ? places.longest : std::min(options.window, places.longest);
  const int64_t splits = ceil_div(window, kKeysInSplit);
  const int64_t heads = q.size(1);
  const int64_t kv_heads = cache.k.size(2);
  const int64_t value_size = cache.v.size(3);
  Tensor out = Tensor::empty({q.size(0), heads, value_size}, q.dtype(), q.device());

  const Tensor sinks =
      options.sinks.defined() ? options.sinks.reshape({kv_heads, heads / kv_heads}) : Tensor();

  // Bounds the memory for the splits' results when a long text goes on with many tokens at once.
  constexpr int64_t kTokensAtOnce = 256;
  for (int64_t begin = 0; begin < q.size(0); begin += kTokensAtOnce) {
    const int64_t tokens = std::min(kTokensAtOnce, q.size(0) - begin);
    const auto own = [&](const Tensor& all) { return all.slice(0, begin, begin + tokens); };
    const auto by_split = [&](const Tensor& x) {
      return x.reshape({tokens, splits, kv_heads, heads / kv_heads, x.size(-1)});
    };
    const auto attend = [&](const Tensor& partials, const Tensor& statistics) {
      launch(decode_kernel, own(q).reshape({tokens, kv_heads, heads / kv_heads, q.size(2)}), cache.k, cache.v,
             sinks, own(places.slots), own(places.positions), window, scale, by_split(partials),
             statistics.defined() ? by_split(statistics) : Tensor(),
             decode_config({q.dtype(), q.size(2), value_size}));
    };
    if (splits == 1) {
      attend(own(out), {});
      continue;
    }
    const Tensor partials = Tensor::empty({tokens, splits, heads, value_size}, f32, q.device());
    const Tensor statistics = Tensor::empty({tokens, splits, heads, 2}, f32, q.device());
    attend(partials, statistics);
    launch(merge_splits_kernel, partials, statistics, own(out), next_power_of_two(value_size));
  }
  return out;
}

Tensor attention_of_last(const Qkv& in, const AttentionOptions& options) {
  Check check("attention_of_last");
  check.floats("q", in.q, {1, Check::kAny, Check::kAny});
  check_heads(check, in, options);
  const int64_t keys = in.k.size(0);
  check.positive("the number of keys", static_cast<double>(keys));
  const auto number = [&](int64_t value) { return Tensor::from_integers({value}, {1}, i32, in.q.device()); };
  return decode_attention(in.q, {in.k.unsqueeze(0), in.v.unsqueeze(0)}, {number(0), number(keys - 1), keys},
                          options);
}

}  // namespace weft::ops
