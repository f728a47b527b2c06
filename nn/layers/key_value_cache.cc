#include "weft/nn/layers/key_value_cache.h"

#include "weft/nn/functions/heads.h"
#include "weft/nn/functions/prepared_heads.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::nn {
namespace {

/// A copy of `kept`, which may be absent, in a tensor with this many slots and this room.
Tensor enlarged(const Tensor& kept, const Tensor& like, int64_t slots, int64_t room) {
  Tensor larger = Tensor::empty({slots, room, like.size(-2), like.size(-1)}, like.dtype(), like.device());
  if (kept.defined()) ops::copy(kept, larger.slice(1, 0, kept.size(1)));
  return larger;
}

}  // namespace

KeyValueCache::KeyValueCache(const KeyValueCache& other) {
  const auto& [k, v] = other.kept_;
  if (k.defined()) kept_ = {enlarged(k, k, k.size(0), k.size(1)), enlarged(v, v, v.size(0), v.size(1))};
}

Variable KeyValueCache::attend(const Variable& qkv, const HeadNorms& norms, const Tensor& rope_table,
                               const AttentionOptions& options, const LayerContext& context) {
  const ops::CachePlaces& places = context.places;
  const ops::Qkv added = PreparedHeads(qkv.value(), norms, {rope_table, places.positions}, options).ready();
  if (!kept_.k.defined() || kept_.k.size(1) < places.longest) {
    const int64_t room = next_power_of_two(places.longest);
    kept_.k = enlarged(kept_.k, added.k, context.slots, room);
    kept_.v = enlarged(kept_.v, added.v, context.slots, room);
  }
  ops::append_to_cache(added.k, added.v, places, kept_);
  const ops::AttentionOptions attention{options.scale, options.window};
  return Variable(side_by_side(context.cached_tokens == 0
                                   ? ops::attention(added, context.input.layout, attention).out
                                   : ops::decode_attention(added.q, kept_, places, attention)));
}

}  // namespace weft::nn
