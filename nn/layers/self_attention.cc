#include "weft/nn/layers/self_attention.h"

#include <absl/strings/str_cat.h>

#include "weft/nn/elementwise.h"
#include "weft/nn/functions.h"
#include "weft/nn/layers/key_value_cache.h"

namespace weft::nn {
namespace {

Units head_units(const AttentionOptions& options) {
  return {options.kv_heads,
          absl::StrCat("attention's ", options.heads, " heads with ", options.kv_heads, " key-value heads")};
}

std::vector<RowPart> qkv_parts(const AttentionOptions& options) {
  const int64_t kv_width = options.kv_heads * options.head_size;
  return {{"q", options.heads * options.head_size}, {"k", kv_width}, {"v", kv_width}};
}

}  // namespace

SelfAttention::SelfAttention(const AttentionShape& shape, const ParameterFactory& factory)
    : options(shape.options),
      rope(shape.rope),
      norm(shape.norm),
      qkv({shape.hidden, qkv_parts(options), "attention", TensorParallel::column, head_units(options)},
          factory, shape.has_qkv_bias),
      output({options.heads * options.head_size,
              {{"o", shape.hidden}},
              "attention",
              TensorParallel::row,
              head_units(options)},
             factory, shape.has_output_bias) {
  if (norm == QkNorm::none) return;
  const bool all = norm == QkNorm::all_heads;
  q_norm = factory.norm((all ? options.heads : 1) * options.head_size);
  k_norm = factory.norm((all ? options.kv_heads : 1) * options.head_size);
}

void SelfAttention::members(const Visitor& visit) {
  visit("qkv", qkv);
  if (norm != QkNorm::none) {
    visit("q_norm", q_norm);
    visit("k_norm", k_norm);
  }
  visit("output", output);
}

Variable SelfAttention::forward(const Variable& x, LayerContext& context) const {
  Variable fused = qkv.forward(region.enter(x));
  AttentionOptions part = options;
  part.heads = output.weight.value().size(1) / options.head_size;
  part.kv_heads = (fused.value().size(1) / options.head_size - part.heads) / 2;

  HeadNorms norms;
  if (norm == QkNorm::each_head) norms = {region.enter(q_norm), region.enter(k_norm)};
  if (norm == QkNorm::all_heads) fused = normalize_all_heads(fused, part);
  const Tensor rope_table = context.rope_table(rope);
  auto* cache = cache_in<KeyValueCache>(context);
  const Variable mixed = cache == nullptr ? attention(fused, norms, rope_table, context.input.layout, part)
                                          : cache->attend(fused, norms, rope_table, part, context);
  return output.forward(mixed, region.leave);
}

Variable SelfAttention::normalize_all_heads(const Variable& fused, const AttentionOptions& part) const {
  const auto normalize = [&](const Variable& x, const Parameter& weight) {
    return region.scatter(rms_norm(region.gather(x), {}, weight, options.norm_epsilon).out);
  };
  const int64_t kv_width = part.kv_heads * part.head_size;
  const std::vector<Variable> each = split_columns(fused, {part.heads * part.head_size, kv_width, kv_width});
  return join_columns({normalize(each[0], q_norm), normalize(each[1], k_norm), each[2]});
}

}  // namespace weft::nn
