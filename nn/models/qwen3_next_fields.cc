#include "weft/nn/models/qwen3_next_fields.h"

#include <absl/strings/str_cat.h>

#include <string>
#include <vector>

#include "weft/ops/delta/convolution.h"
#include "weft/ops/delta/delta_rule.h"

namespace weft::nn {
namespace {

GatedDeltaShape read_gated_delta_net(const Json& given, const DecoderConfig& config, DeltaOrder order) {
  const Json json = with_defaults(given, R"({"linear_num_key_heads": 16, "linear_num_value_heads": 32,
      "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4})");
  // Newer configs name the activation of the output's gate, which transformers has built in.
  if (const Json gate = json["output_gate_type"]; gate.present() && gate.string() != "swish")
    require_default(gate, R"("silu")");
  const GatedDeltaOptions options{.key_heads = read_size(json["linear_num_key_heads"]),
                                  .value_heads = read_size(json["linear_num_value_heads"]),
                                  .key_size = json["linear_key_head_dim"].integer(1, ops::kMaxDeltaKeySize),
                                  .value_size = json["linear_value_head_dim"].integer(1, kMaxNormWidth),
                                  .order = order,
                                  .norm_epsilon = static_cast<float>(config.norm_epsilon)};
  if (options.value_heads % options.key_heads != 0) {
    json["linear_num_key_heads"].refuse(
        absl::StrCat("needs to divide linear_num_value_heads, ", options.value_heads));
  }
  return {config.hidden, options, json["linear_conv_kernel_dim"].integer(1, ops::kMaxConvolutionTaps)};
}

/// Qwen3.5's multimodal RoPE gives a token of text one position on all three axes, so it is the usual RoPE.
AttentionShape read_gated_attention(const Json& json, const DecoderConfig& config) {
  require_default(json["attn_output_gate"], "true");
  AttentionShape attention = read_biased_attention(json, config, {.share = 0.25});
  attention.norm = QkNorm::each_head;
  attention.norm_weight = NormWeight::zero_centered;
  attention.features.has_output_gate = true;
  return attention;
}

}  // namespace

void read_qwen3_next_layers(const Json& json, DecoderConfig& config, DeltaOrder order,
                            const std::function<FeedForwardShape(int64_t)>& feed_forward) {
  const MixerShape linear = read_gated_delta_net(json, config, order);
  const MixerShape full = read_gated_attention(json, config);
  const std::vector<std::string> types =
      read_layer_list(json["layer_types"], config, {"linear_attention", "full_attention"});
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const bool is_full = types.empty() ? (layer + 1) % read_size(json["full_attention_interval"], 4) == 0
                                       : types[layer] == "full_attention";
    config.each_layer.push_back({is_full ? full : linear, feed_forward(layer)});
  }
  std::get<PreNormShape>(config.residual).norm_weight = NormWeight::zero_centered;

  const bool is_fused = order == DeltaOrder::by_key_head;
  for (CheckpointNames& names : config.names) {
    names = names.with(
        {{"delta_net.", "linear_attn."},
         {"delta_net.qkvz.", is_fused ? "linear_attn.in_proj_qkvz." : "linear_attn.in_proj_{qkv,z}."},
         {"delta_net.ba.", is_fused ? "linear_attn.in_proj_ba." : "linear_attn.in_proj_{b,a}."},
         {"delta_net.output.", "linear_attn.out_proj."},
         {"convolution", "conv1d.weight"},
         {"log_rate", "A_log"},
         {"step_bias", "dt_bias"},
         {"norm", "norm.weight"}});
  }
  config.ignored_prefixes.emplace_back("mtp.");
}

}  // namespace weft::nn
