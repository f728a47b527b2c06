// DeepSeek-V4: compressed attention, experts of which the first layers' are hash-routed, and
// hyper-connections.
#include <algorithm>

#include "weft/nn/models/hybrid_fields.h"

namespace weft::nn::families {
namespace {

/// transformers 5 writes an object for each kind of layer. DeepSeek's own files have two thetas, and one
/// scaling that is for the layers with a compressor.
RopeConfig read_deepseek_rope(const Json& json, const DecoderConfig& config,
                              const CompressedAttentionShape& shape) {
  const Json flat = either(json["rope_parameters"], json["rope_scaling"]);
  const bool compresses = shape.compression.has_value();
  const auto share_of_head = [&](const Json& field, double fallback) {
    return static_cast<int64_t>(static_cast<double>(config.head_size) *
                                std::clamp(field.number_or(fallback), -1.0, 2.0));
  };
  const Json thetas = with_defaults(json, R"({"rope_theta": 10000.0, "compress_rope_theta": 160000.0})");
  const Json theta = thetas[compresses ? "compress_rope_theta" : "rope_theta"];
  if (flat["main"].present() && flat["compress"].present()) {
    const Json own = flat[compresses ? "compress" : "main"];
    const Json share = own["partial_rotary_factor"];
    return read_partial_rope(share, share_of_head(share, 1), own["rope_theta"], own, config, shape);
  }
  const Json scaling =
      compresses && flat.present() ? with_defaults(flat, R"({"attention_factor": 1.0})") : Json();
  if (const Json count = json["qk_rope_head_dim"];
      count.present() && !json["partial_rotary_factor"].present())
    return read_partial_rope(count, count.integer(), theta, scaling, config, shape);
  const Json share = json["partial_rotary_factor"];
  return read_partial_rope(share, share_of_head(share, 0.125), theta, scaling, config, shape);
}

bool is_hash_routed(const Json& json, const DecoderConfig& config, int64_t layer) {
  if (!json["mlp_layer_types"].present())
    return layer < (json["num_hash_layers"].present() ? json["num_hash_layers"].integer() : 3);
  const Json type = per_layer(json["mlp_layer_types"], config.layers)[layer];
  if (type.string() != "moe" && type.string() != "hash_moe") type.refuse("needs to be moe or hash_moe");
  return type.string() == "hash_moe";
}

void read_deepseek_v4(const Json& json, DecoderConfig& config) {
  require_default(json["attention_sink"], "true");
  require_default(json["mlp_bias"], "false");
  require_default(json["n_shared_experts"], "1");
  require_default(json["norm_topk_prob"], "true");
  require_default(json["scoring_func"], R"("sqrtsoftplus")");
  const bool has_count = json["n_routed_experts"].present() || json["num_local_experts"].present();
  MixtureShape mixture = read_mixture(has_count ? json : json.with("n_routed_experts", "256"),
                                      "n_routed_experts", "moe_intermediate_size", config);
  mixture.shared_width = config.expert_width;
  mixture.routing = {.top_k = config.top_k,
                     .renormalize = true,
                     .score = ops::RouterScore::sqrt_softplus,
                     .scale = read_factor(json["routed_scaling_factor"], 1.5)};
  mixture.activation = ops::Swiglu{read_factor(json["swiglu_limit"], 10)};
  for (int64_t layer = 0; CompressedAttentionShape & attention : read_compressed_attention(json, config)) {
    attention.rope = attention.indexer_rope = read_deepseek_rope(json, config, attention);
    const bool hashed = is_hash_routed(json, config, layer++);
    mixture.hashed_vocabulary = hashed ? config.vocabulary : 0;
    mixture.has_selection_bias = !hashed;
    config.each_layer.push_back({attention, mixture});
  }

  HyperResidualShape residual = read_hyper_residual(json, config);
  residual.learns_merge = true;
  residual.options.transposed = true;
  residual.options.sinkhorn.form = ops::Sinkhorn::Form::dividing;
  residual.options.sinkhorn.epsilon = read_factor(json["hc_eps"], 1e-6);
  if (residual.options.sinkhorn.epsilon > 1) json["hc_eps"].refuse("needs to be 1 at most");
  config.residual = residual;
  set_hybrid_names(config);
  config.skipped_layer_fields = {"num_nextn_predict_layers"};
}

}  // namespace

Family deepseek_v4() {
  return {.architecture = "DeepseekV4ForCausalLM",
          .defaults = R"({"vocab_size": 129280, "hidden_size": 4096, "moe_intermediate_size": 2048,
              "num_hidden_layers": 43, "num_attention_heads": 64, "num_key_value_heads": 1, "head_dim": 512,
              "q_lora_rank": 1024, "num_experts_per_tok": 6, "max_position_embeddings": 1048576,
              "o_groups": 8, "o_lora_rank": 1024, "index_n_heads": 64, "index_head_dim": 128,
              "index_topk": 512, "router_aux_loss_coef": 0.001, "eos_token_id": 1})",
          .read = read_deepseek_v4};
}

}  // namespace weft::nn::families
