#include "weft/ops/moe/gathered_tokens.h"

#include "weft/jit/launch.h"

namespace weft::ops {
namespace {

using namespace dsl;

constexpr int64_t kPackedTokens = 64;

void pack_choices_kernel(const In& ids, const In& weights, const Out& packed, const Scalar& experts,
                         const Scalar& first_owned, int64_t width) {
  for (const Scalar token : tiles(packed.size(0), kPackedTokens)) {
    const Tile chosen = ids.load({token, 0}, {kPackedTokens, width}, -1);
    packed.select(1, 0).store({token, 0}, where(chosen < 0, -1, (chosen - first_owned + experts) % experts));
    packed.select(1, 1).store({token, 0}, weights.load({token, 0}, {kPackedTokens, width}).bitcast(i32));
  }
}

void unpack_choices_kernel(const In& packed, const Out& ids, const Out& weights, const Scalar& experts,
                           int64_t width) {
  for (const auto [rank, token] : tiles(packed.size(0), 1, packed.size(1), kPackedTokens)) {
    const auto part = [&, own = packed[rank], first = token](int i) {
      return own.select(1, i).load({first, 0}, {kPackedTokens, width});
    };
    ids[rank].store({token, 0},
                    where(part(0) < 0, -1, (part(0) + rank * (experts / packed.size(0))) % experts));
    weights[rank].store({token, 0}, part(1).bitcast(f32));
  }
}

}  // namespace

Tensor pack_choices(const Routing& routing, int64_t tokens, int64_t experts, int64_t first_owned) {
  const int64_t top_k = routing.ids.size(1);
  const Tensor packed = Tensor::empty({tokens, 2, top_k}, i32, routing.ids.device());
  launch(pack_choices_kernel, routing.ids, routing.weights, packed, experts, first_owned,
         next_power_of_two(top_k));
  return packed.reshape({tokens, 2 * top_k});
}

Routing unpack_choices(const Tensor& packed, int64_t experts) {
  const int64_t top_k = packed.size(2) / 2;
  const Shape by_rank{packed.size(0), packed.size(1), top_k};
  const Shape joined{packed.size(0) * packed.size(1), top_k};
  Routing routing{Tensor::empty(joined, i32, packed.device()), Tensor::empty(joined, f32, packed.device())};
  launch(unpack_choices_kernel, packed.reshape({by_rank[0], by_rank[1], 2, top_k}),
         routing.ids.reshape(by_rank), routing.weights.reshape(by_rank), experts, next_power_of_two(top_k));
  return routing;
}

}  // namespace weft::ops
