#include "weft/nn/layers/self_attention.h"

#include <absl/strings/str_cat.h>

#include "weft/nn/elementwise.h"
#include "weft/nn/functions.h"
#include "weft/nn/functions/activations.h"
#include "weft/nn/layers/key_value_cache.h"

namespace weft::nn {
namespace {

Units head_units(const AttentionOptions& options) {
  return {options.kv_heads,
          absl::StrCat("attention's ", options.heads, " heads with ", options.kv_heads, " key-value heads")};
}

std::vector<RowPart> qkv_parts(const AttentionOptions& options, const HeadFeatures& features) {
  const int64_t kv_width = options.kv_heads * options.head_size;
  std::vector<RowPart> parts{{"q", options.heads * features.per_query_head() * options.head_size},
                             {"k", kv_width}};
  if (!features.has_keys_as_values) parts.push_back({"v", kv_width});
  return parts;
}

/// `attention` for the tokens that go to the context's places, with no gradient.
Variable attend_with_cache(const FusedHeads& heads, const Tensor& rope_table, KeyValueCache& cache,
                           const LayerContext& context) {
  const PreparedHeads prepared(heads, {rope_table, context.places.positions});
  const ops::Qkv& added = prepared.ready();
  const ops::KvCache all = cache.append(added.k, added.v, context);
  return Variable(
      prepared.output(context.cached_tokens == 0
                          ? ops::attention(added, context.input.layout, heads.kernel_options()).out
                          : ops::decode_attention(added.q, all, context.places, heads.kernel_options())));
}

}  // namespace

SelfAttention::SelfAttention(const AttentionShape& shape, const ParameterFactory& factory)
    : options(shape.options),
      rope(shape.rope),
      norm(shape.norm),
      norm_weight(shape.norm_weight),
      features(shape.features),
      qkv({shape.hidden, qkv_parts(options, features), "attention", TensorParallel::column,
           head_units(options)},
          factory, shape.has_qkv_bias),
      output({options.heads * options.head_size,
              {{"o", shape.hidden}},
              "attention",
              TensorParallel::row,
              head_units(options)},
             factory, shape.has_output_bias) {
  if (shape.has_sinks) {
    sinks =
        factory.declare({options.heads}, {.role = Role::bias,
                                          .initializer = all_equal_to(0),
                                          .tensor_split = Split{0, {options.heads}, head_units(options)}});
  }
  if (norm == QkNorm::none) return;
  const bool all = norm == QkNorm::all_heads;
  q_norm = factory.norm((all ? options.heads : 1) * options.head_size, norm_weight);
  k_norm = factory.norm((all ? options.kv_heads : 1) * options.head_size, norm_weight);
}

void SelfAttention::members(const Visitor& visit) {
  visit("qkv", qkv);
  if (norm != QkNorm::none) {
    visit("q_norm", q_norm);
    visit("k_norm", k_norm);
  }
  if (sinks.value().defined()) visit("sinks", sinks);
  visit("output", output);
}

Variable SelfAttention::forward(const Variable& x, LayerContext& context) const {
  Variable fused = qkv.forward(region.enter(x));
  AttentionOptions part = options;
  part.heads = output.weight.value().size(1) / options.head_size;
  part.kv_heads = (fused.value().size(1) / options.head_size - part.heads * features.per_query_head()) /
                  features.per_key_head();

  HeadNorms norms;
  if (norm == QkNorm::each_head)
    norms = {norm_gain(region.enter(q_norm), norm_weight), norm_gain(region.enter(k_norm), norm_weight)};
  if (norm == QkNorm::all_heads) fused = normalize_all_heads(fused, part);
  const Tensor rope_table = context.rope_table(rope);
  auto* cache = cache_in<KeyValueCache>(context);
  const FusedHeads heads{fused, norms, part, features, sinks};
  const Variable mixed = cache == nullptr ? attention(heads, rope_table, context.input.layout)
                                          : attend_with_cache(heads, rope_table, *cache, context);
  return output.forward(mixed, region.leave);
}

Variable SelfAttention::normalize_all_heads(const Variable& fused, const AttentionOptions& part) const {
  const auto normalize = [&](const Variable& x, const Parameter& weight) {
    return region.scatter(
        rms_norm(region.gather(x), {}, norm_gain(weight, norm_weight), options.norm_epsilon).out);
  };
  const int64_t kv_width = part.kv_heads * part.head_size;
  const std::vector<Variable> each = split_columns(fused, {part.heads * part.head_size, kv_width, kv_width});
  return join_columns({normalize(each[0], q_norm), normalize(each[1], k_norm), each[2]});
}

}  // namespace weft::nn
