#include "weft/nn/layers/latent_self_attention.h"

#include <absl/strings/str_cat.h>

#include <vector>

#include "weft/nn/elementwise.h"
#include "weft/nn/functions.h"
#include "weft/nn/functions/compressed_attention.h"
#include "weft/nn/functions/heads.h"
#include "weft/nn/layers/key_value_cache.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::nn {
namespace {

struct LatentCache {
  KeyValueCache latents;
  Tensor expansion;
};

std::vector<RowPart> latent_parts(const LatentAttentionShape& shape) {
  const RowPart keys{"kv_a", shape.kv_rank + shape.heads.rotated_size};
  if (shape.query_rank == 0) return {keys};
  return {{"q_a", shape.query_rank}, keys};
}

Projection by_heads(int64_t inputs, const RowPart& outputs, TensorParallel parallel, int64_t heads) {
  return {inputs,
          {outputs},
          "attention",
          parallel,
          {heads, absl::StrCat("latent attention's ", heads, " heads")}};
}

}  // namespace

LatentSelfAttention::LatentSelfAttention(const LatentAttentionShape& shape, const ParameterFactory& factory)
    : shape_(shape),
      down_({shape.hidden, latent_parts(shape), "attention"}, factory, shape.has_bias),
      q_norm_(shape.query_rank > 0 ? factory.norm(shape.query_rank) : Parameter()),
      q_up_(by_heads(shape.query_rank > 0 ? shape.query_rank : shape.hidden,
                     {shape.query_rank > 0 ? "q_b" : "q", shape.heads.count * shape.heads.key_size()},
                     TensorParallel::column, shape.heads.count),
            factory),
      kv_norm_(factory.norm(shape.kv_rank)),
      kv_up_(by_heads(shape.kv_rank,
                      {"kv_b", shape.heads.count * (shape.heads.plain_size + shape.heads.value_size)},
                      TensorParallel::column, shape.heads.count),
             factory),
      output_(by_heads(shape.heads.count * shape.heads.value_size, {"o", shape.hidden}, TensorParallel::row,
                       shape.heads.count),
              factory, shape.has_bias) {}

void LatentSelfAttention::members(const Visitor& visit) {
  visit("latents", down_);
  if (shape_.query_rank > 0) visit("q_norm", q_norm_);
  visit("q_up", q_up_);
  visit("kv_norm", kv_norm_);
  visit("kv_up", kv_up_);
  visit("output", output_);
}

Variable LatentSelfAttention::forward(const Variable& x, LayerContext& context) const {
  LatentHeads heads = shape_.heads;
  heads.count = output_.weight.value().size(1) / heads.value_size;
  const auto normalized = [&](const Variable& latent, const Parameter& weight) {
    return rms_norm(latent, {}, weight, shape_.norm_epsilon).out;
  };
  const std::vector<Variable> parts =
      split_columns(down_.forward(x), {shape_.query_rank, shape_.kv_rank, heads.rotated_size});
  const Variable q = q_up_.forward(region_.enter(shape_.query_rank > 0 ? normalized(parts[0], q_norm_) : x));
  const Variable latent = region_.enter(normalized(parts[1], kv_norm_));
  const Variable shared_key = region_.enter(parts[2]);

  auto* cache = cache_in<LatentCache>(context);
  const ops::Rotation rotation{context.rope_table(shape_.rope), cache == nullptr
                                                                    ? context.input.layout.positions()
                                                                    : context.places.positions};
  if (cache != nullptr) {
    const Variable key =
        rotate_heads(join_columns({latent, shared_key}), 1, rotation, RopeDirection::forward);
    const ops::KvCache all = cache->latents.append(by_head(key.value(), 1), shape_.kv_rank, context);
    // A prefill of many tokens takes less arithmetic with expanded keys.
    if (context.cached_tokens > 0) {
      if (!cache->expansion.defined()) cache->expansion = merged_expansion();
      const auto attend = [&](const Tensor& queries) {
        return ops::decode_attention(queries, all, context.places, {heads.scale});
      };
      return output_.forward(
          Variable(absorbed_attention(q.value(), cache->expansion, heads, rotation, attend)), region_.leave);
    }
  }
  return output_.forward(
      latent_attention(q, kv_up_.forward(latent), shared_key, heads, rotation, context.input.layout),
      region_.leave);
}

Tensor LatentSelfAttention::merged_expansion() const {
  const Tensor& weight = kv_up_.weight.value();
  if (kv_up_.adapters.empty()) return weight;
  const int64_t rank = shape_.kv_rank;
  std::vector<float> identity(rank * rank);
  for (int64_t i = 0; i < rank; ++i) identity[i * rank + i] = 1;
  const Variable basis(Tensor::from_floats(identity, {rank, rank}, weight.dtype(), weight.device()));
  return ops::contiguous(kv_up_.forward(basis).value().transposed());
}

}  // namespace weft::nn
