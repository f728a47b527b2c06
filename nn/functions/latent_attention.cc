#include "weft/nn/functions/latent_attention.h"

#include <vector>

#include "weft/nn/autograd/tape.h"
#include "weft/nn/functions/heads.h"
#include "weft/ops/attention/attention.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/ops/hybrid/rotation.h"
#include "weft/ops/matmul/grouped.h"

namespace weft::nn {
namespace {

/// The channels of [T,heads,d] before `boundary`, and those from it on.
Tensor channels_before(const Tensor& x, int64_t boundary) { return x.slice(2, 0, boundary); }
Tensor channels_from(const Tensor& x, int64_t boundary) { return x.slice(2, boundary, x.size(2)); }

/// Each head of `left` followed by that of `right`, which may have one head for all.
Tensor join_channels(const Tensor& left, const Tensor& right) {
  Tensor both =
      Tensor::empty({left.size(0), left.size(1), left.size(2) + right.size(2)}, left.dtype(), left.device());
  const Tensor rest = channels_from(both, left.size(2));
  ops::copy(left, channels_before(both, left.size(2)));
  ops::copy(right.broadcast(rest.shape()), rest);
  return both;
}

/// Multiplies each head of x [T,heads,K] by its own one of `matrices` [heads,K,N].
Tensor multiply_heads(const Tensor& x, const Tensor& matrices) {
  const int64_t tokens = x.size(0);
  const int64_t heads = x.size(1);
  std::vector<int64_t> offsets;
  for (int64_t head = 0; head <= heads; ++head) offsets.push_back(head * tokens);
  const ops::RowGroups groups(Tensor::from_integers(offsets, {heads + 1}, i32, x.device()), heads * tokens);
  const Tensor rows = ops::contiguous(x.transposed(0, 1)).reshape({heads * tokens, x.size(2)});
  return ops::grouped_matmul(rows, matrices, groups)
      .reshape({heads, tokens, matrices.size(2)})
      .transposed(0, 1);
}

}  // namespace

Variable latent_attention(const Variable& q, const Variable& keys_values, const Variable& shared_key,
                          const LatentHeads& heads, const ops::Rotation& rotation,
                          const ops::PackedLayout& layout) {
  const Tensor expanded = by_head(keys_values.value(), heads.count);
  const ops::Qkv in{ops::rotate_pairs(by_head(q.value(), heads.count), rotation),
                    join_channels(channels_before(expanded, heads.plain_size),
                                  ops::rotate_pairs(by_head(shared_key.value(), 1), rotation)),
                    channels_from(expanded, heads.plain_size)};
  const ops::AttentionResult result = ops::attention(in, layout, {heads.scale});
  if (!Tape::tracks(q, keys_values, shared_key)) return Variable(side_by_side(result.out));

  return Tape::record(side_by_side(result.out), [in, expanded, result, heads, rotation, layout,
                                                 dq = q.gradient(), dkeys_values = keys_values.gradient(),
                                                 dshared = shared_key.gradient()](const Tensor& dout) {
    const Tensor dexpanded = Tensor::empty_like(expanded);
    const ops::Qkv din{Tensor::empty_like(in.q), Tensor::empty_like(in.k),
                       channels_from(dexpanded, heads.plain_size)};
    ops::attention_backward(by_head(dout, heads.count), in, result, layout, din, {heads.scale});
    dq.add(side_by_side(ops::rotate_pairs_back(din.q, rotation)));
    ops::copy(channels_before(din.k, heads.plain_size), channels_before(dexpanded, heads.plain_size));
    dkeys_values.add(side_by_side(dexpanded));
    const Tensor drotated = Tensor::empty({dout.size(0), heads.rotated_size}, dout.dtype(), dout.device());
    ops::sum_leading(channels_from(din.k, heads.plain_size).transposed(0, 1), {drotated});
    dshared.add(side_by_side(ops::rotate_pairs_back(by_head(drotated, 1), rotation)));
  });
}

Tensor absorbed_attention(const Tensor& q, const Tensor& expansion, const LatentHeads& heads,
                          const ops::Rotation& rotation, const std::function<Tensor(const Tensor&)>& attend) {
  const int64_t rows = heads.plain_size + heads.value_size;
  const Tensor of_head = expansion.reshape({heads.count, rows, expansion.size(1)});
  const Tensor rotated = ops::rotate_pairs(by_head(q, heads.count), rotation);
  const Tensor absorbed =
      multiply_heads(channels_before(rotated, heads.plain_size), of_head.slice(1, 0, heads.plain_size));
  const Tensor latents = attend(join_channels(absorbed, channels_from(rotated, heads.plain_size)));
  return side_by_side(
      ops::contiguous(multiply_heads(latents, of_head.slice(1, heads.plain_size, rows).transposed())));
}

}  // namespace weft::nn
