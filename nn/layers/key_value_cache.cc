#include "weft/nn/layers/key_value_cache.h"

#include "weft/ops/elementwise/copy.h"

namespace weft::nn {
namespace {

/// A copy of `kept`, which may be absent, in a tensor with this many slots and this room.
Tensor enlarged(const Tensor& kept, const Tensor& like, int64_t slots, int64_t room) {
  Tensor larger = Tensor::empty({slots, room, like.size(-2), like.size(-1)}, like.dtype(), like.device());
  if (kept.defined()) ops::copy(kept, larger.slice(1, 0, kept.size(1)));
  return larger;
}

Tensor duplicate(const Tensor& kept) {
  return kept.defined() ? enlarged(kept, kept, kept.size(0), kept.size(1)) : kept;
}

void make_room(Tensor& kept, const Tensor& added, const LayerContext& context) {
  if (!kept.defined() || kept.size(1) < context.places.longest)
    kept = enlarged(kept, added, context.slots, next_power_of_two(context.places.longest));
}

}  // namespace

KeyValueCache::KeyValueCache(const KeyValueCache& other)
    : kept_{duplicate(other.kept_.k), duplicate(other.kept_.v)} {}

ops::KvCache KeyValueCache::append(const Tensor& k, const Tensor& v, const LayerContext& context) {
  make_room(kept_.k, k, context);
  make_room(kept_.v, v, context);
  ops::append_to_cache(k, v, context.places, kept_);
  return kept_;
}

ops::KvCache KeyValueCache::append(const Tensor& k, int64_t value_size, const LayerContext& context) {
  make_room(kept_.k, k, context);
  ops::KvCache cache{kept_.k, kept_.k.slice(3, 0, value_size)};
  ops::append_to_cache(k, {}, context.places, cache);
  return cache;
}

}  // namespace weft::nn
