#include "weft/nn/layers/key_value_cache.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "weft/nn/functions/heads.h"
#include "weft/nn/functions/prepared_heads.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::nn {

// The copy has no room, so it moves to memory of its own before it writes.
KeyValueCache::KeyValueCache(const KeyValueCache& other)
    : kept_(other.kept_.defined() ? other.kept_.slice(1, 0, other.tokens_) : Tensor()),
      tokens_(other.tokens_) {}

Variable KeyValueCache::attend(const Variable& qkv, const HeadNorms& norms, const Tensor& rope_table,
                               const AttentionOptions& options) {
  const Device device = qkv.value().device();
  const int64_t first = tokens_;
  const int64_t count = qkv.value().size(0);
  std::vector<int64_t> positions(count);
  std::iota(positions.begin(), positions.end(), first);
  const ops::Rotation rotation{rope_table, Tensor::from_integers(positions, {count}, i32, device)};
  const ops::Qkv added = PreparedHeads(qkv.value(), norms, rotation, options).ready();
  append(added.k, added.v);
  if (first == 0) {
    const ops::PackedLayout layout({0, count}, device);
    return Variable(side_by_side(ops::attention(added, layout, {options.scale, options.window}).out));
  }

  const Tensor out = Tensor::empty(added.q.shape(), added.q.dtype(), device);
  for (int64_t token = 0; token < count; ++token) {
    const Tensor seen = kept_.slice(1, 0, first + token + 1);
    const ops::Qkv last{added.q.slice(0, token, token + 1), seen.select(0, 0), seen.select(0, 1)};
    ops::copy(ops::attention_of_last(last, {options.scale, options.window}), out.slice(0, token, token + 1));
  }
  return Variable(side_by_side(out));
}

void KeyValueCache::append(const Tensor& keys, const Tensor& values) {
  const int64_t end = tokens_ + keys.size(0);
  if (!kept_.defined() || kept_.size(1) < end) {
    const Tensor larger =
        Tensor::empty({2, next_power_of_two(end), keys.size(1), keys.size(2)}, keys.dtype(), keys.device());
    if (tokens_ > 0) ops::copy(kept_.slice(1, 0, tokens_), larger.slice(1, 0, tokens_));
    kept_ = larger;
  }
  ops::copy(keys, kept_.select(0, 0).slice(0, tokens_, end));
  ops::copy(values, kept_.select(0, 1).slice(0, tokens_, end));
  tokens_ = end;
}

}  // namespace weft::nn
