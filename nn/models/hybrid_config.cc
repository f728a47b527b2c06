#include "weft/nn/models/hybrid_config.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "weft/nn/models/config_fields.h"
#include "weft/ops/moe/swiglu.h"

namespace weft::nn {
namespace {

constexpr const char* kBaseType = "weft_hybrid";
constexpr int kBaseVersion = 1;

constexpr const char* kSliding = "sliding_attention";
constexpr const char* kSparse = "compressed_sparse_attention";
constexpr const char* kHeavy = "heavily_compressed_attention";

constexpr const char* kBaseDefaults = R"({
    "num_key_value_heads": 1, "o_groups": 1, "index_n_heads": 4, "index_head_dim": 16, "index_topk": 32,
    "rope_theta": 10000.0, "index_rope_theta": 10000.0})";

/// As transformers has them.
constexpr const char* kDeepseekDefaults = R"({
    "vocab_size": 129280, "hidden_size": 4096, "moe_intermediate_size": 2048, "num_hidden_layers": 43,
    "num_attention_heads": 64, "num_key_value_heads": 1, "head_dim": 512, "q_lora_rank": 1024,
    "num_experts_per_tok": 6, "max_position_embeddings": 1048576, "o_groups": 8, "o_lora_rank": 1024,
    "index_n_heads": 64, "index_head_dim": 128, "index_topk": 512, "router_aux_loss_coef": 0.001,
    "eos_token_id": 1})";

/// A list with an item for each layer. It may go on, for the layers that only speculative decoding runs.
std::vector<Json> per_layer(const Json& field, int64_t layers) {
  std::vector<Json> items = field.items();
  if (std::ssize(items) < layers)
    field.refuse(absl::StrCat("needs an item for each of the ", layers, " layers"));
  items.resize(layers);
  return items;
}

std::string layer_type_of_ratio(const Json& ratio) {
  switch (ratio.integer()) {
    case 0: return kSliding;
    case 4: return kSparse;
    case 128: return kHeavy;
    default: ratio.refuse("needs to be 0, 4 or 128");
  }
}

std::vector<std::string> read_layer_types(const Json& json, int64_t layers) {
  std::vector<std::string> types;
  if (json["layer_types"].present()) {
    for (const Json& item : per_layer(json["layer_types"], layers)) {
      const std::string& type = types.emplace_back(item.string());
      if (type != kSliding && type != kSparse && type != kHeavy)
        item.refuse(absl::StrCat("needs to be ", kSliding, ", ", kSparse, " or ", kHeavy));
    }
  } else if (json["compress_ratios"].present()) {
    for (const Json& item : per_layer(json["compress_ratios"], layers))
      types.push_back(layer_type_of_ratio(item));
  } else {
    for (int64_t layer = 0; layer < layers; ++layer)
      types.emplace_back(layer > 1 && layer % 2 == 1 ? kSparse : kHeavy);
  }
  return types;
}

/// What the layers' attention has in common.
CompressedAttentionShape read_attention(const Json& json, const HybridConfig& config) {
  require_default(json["num_key_value_heads"], "1");
  require_default(json["attention_bias"], "false");
  if (config.head_size < 1 || config.head_size > ops::kMaxKeyWidth)
    json["head_dim"].refuse(absl::StrCat("but the head size needs to be from 1 to ", ops::kMaxKeyWidth));
  const int64_t groups = read_size(json["o_groups"]);
  if (config.heads % groups != 0)
    json["o_groups"].refuse(absl::StrCat("needs to divide num_attention_heads, ", config.heads));
  return {.hidden = config.hidden,
          .heads = config.heads,
          .head_size = config.head_size,
          .query_rank = read_size(json["q_lora_rank"], config.hidden),
          .output_groups = groups,
          .output_rank = read_size(json["o_lora_rank"], std::max<int64_t>(config.hidden / groups, 1)),
          .window = read_size(json["sliding_window"], 128),
          .has_sink = json["attention_sink"].flag_or(true),
          .norm_epsilon = static_cast<float>(config.norm_epsilon)};
}

void read_layers(const Json& json, HybridConfig& config) {
  const CompressedAttentionShape common = read_attention(json, config);
  const auto ratio = [&](const char* type, const char* older_name, int64_t fallback) {
    return read_size(json[older_name], read_size(json["compress_rates"][type], fallback));
  };
  for (const std::string& type : read_layer_types(json, config.layers)) {
    CompressedAttentionShape& shape = config.each_layer.emplace_back(HybridConfig::Layer{common}).attention;
    if (type == kHeavy) shape.compression = {.ratio = ratio(kHeavy, "compress_rate_hca", 128)};
    if (type != kSparse) continue;
    shape.compression = {.ratio = ratio(kSparse, "compress_rate_csa", 4), .overlap = true};
    shape.indexer = {read_size(json["index_n_heads"]), json["index_head_dim"].integer(1, ops::kMaxKeyWidth),
                     read_size(json["index_topk"])};
  }
}

/// `field` is what set the number of `channels` that turn.
RopeConfig read_rotation(const Json& field, int64_t channels, const Json& theta, const Json& scaling,
                         const HybridConfig& config, const CompressedAttentionShape& shape) {
  const int64_t most = shape.indexer ? std::min(shape.head_size, shape.indexer->head_size) : shape.head_size;
  if (channels % 2 != 0 || channels < 0 || channels > most) {
    field.refuse(absl::StrCat("so ", channels, " channels would turn: needs an even number up to ", most,
                              ", the size of the narrowest head"));
  }
  return channels == 0 ? RopeConfig() : read_rope(scaling, channels, read_theta(theta), config.max_positions);
}

void read_base(const Json& json, HybridConfig& config) {
  if (json["weft_format_version"].present()) require_version(json["weft_format_version"], kBaseVersion);
  config.source = config.source.with("weft_format_version", absl::StrCat(kBaseVersion));
  require_default(json["rope_scaling"], "null");
  require_default(json["rope_parameters"], "null");
  config.dense_width = read_size(json["intermediate_size"]);
  config.swiglu_limit = ops::kNoSwigluLimit;

  const Json turning = json["qk_rope_head_dim"];
  const int64_t channels = turning.present() ? turning.integer(0, ops::kMaxKeyWidth) : 0;
  const Json theta = json["rope_theta"];
  const std::vector<Json> thetas =
      theta.is_array() ? per_layer(theta, config.layers) : std::vector(config.layers, theta);
  for (size_t i = 0; HybridConfig::Layer & layer : config.each_layer) {
    layer.rope = read_rotation(turning, channels, thetas[i++], {}, config, layer.attention);
    layer.indexer_rope =
        read_rotation(turning, channels, json["index_rope_theta"], {}, config, layer.attention);
  }
}

/// transformers 5 writes an object for each kind of layer. DeepSeek's own files have two thetas, and one
/// scaling that is for the layers with a compressor.
RopeConfig read_deepseek_rope(const Json& json, const HybridConfig& config,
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
    return read_rotation(share, share_of_head(share, 1), own["rope_theta"], own, config, shape);
  }
  const Json scaling =
      compresses && flat.present() ? with_defaults(flat, R"({"attention_factor": 1.0})") : Json();
  if (const Json count = json["qk_rope_head_dim"];
      count.present() && !json["partial_rotary_factor"].present())
    return read_rotation(count, count.integer(), theta, scaling, config, shape);
  const Json share = json["partial_rotary_factor"];
  return read_rotation(share, share_of_head(share, 0.125), theta, scaling, config, shape);
}

void read_hashed_layers(const Json& json, HybridConfig& config) {
  if (!json["mlp_layer_types"].present()) {
    const int64_t count = json["num_hash_layers"].present() ? json["num_hash_layers"].integer() : 3;
    for (int64_t i = 0; HybridConfig::Layer & layer : config.each_layer) layer.hashed = i++ < count;
    return;
  }
  for (size_t i = 0; const Json& type : per_layer(json["mlp_layer_types"], config.layers)) {
    if (type.string() != "moe" && type.string() != "hash_moe") type.refuse("needs to be moe or hash_moe");
    config.each_layer[i++].hashed = type.string() == "hash_moe";
  }
}

void read_deepseek(const Json& json, HybridConfig& config) {
  config.variant = HybridConfig::Variant::deepseek_v4;
  config.architecture = "DeepseekV4ForCausalLM";
  require_default(json["attention_sink"], "true");
  require_default(json["mlp_bias"], "false");
  require_default(json["n_shared_experts"], "1");
  require_default(json["norm_topk_prob"], "true");
  require_default(json["scoring_func"], R"("sqrtsoftplus")");
  const Json count = either(json["n_routed_experts"], json["num_local_experts"]);
  read_experts(json, count.present() ? count : Json::parse("256", "a default"), json["moe_intermediate_size"],
               config);
  config.routers = config.layers;
  config.shared_width = config.expert_width;
  config.routing = {.top_k = config.top_k,
                    .renormalize = true,
                    .score = ops::RouterScore::sqrt_softplus,
                    .scale = static_cast<float>(read_positive(json["routed_scaling_factor"], 1.5))};
  config.swiglu_limit = static_cast<float>(read_positive(json["swiglu_limit"], 10));
  read_hashed_layers(json, config);

  config.connections.transposed = true;
  config.connections.sinkhorn.form = ops::Sinkhorn::Form::dividing;
  config.connections.sinkhorn.epsilon = static_cast<float>(read_positive(json["hc_eps"], 1e-6));
  for (HybridConfig::Layer& layer : config.each_layer)
    layer.rope = layer.indexer_rope = read_deepseek_rope(json, config, layer.attention);
}

}  // namespace

std::vector<std::string> hybrid_model_types() { return {"deepseek_v4", kBaseType}; }

std::shared_ptr<const ModelConfig> read_hybrid_config(const Json& given) {
  const bool is_base = given["model_type"].string() == kBaseType;
  const Json json = with_defaults(given, is_base ? kBaseDefaults : kDeepseekDefaults);
  const auto config = std::make_shared<HybridConfig>();
  config->source = given;
  read_common_fields(json, *config);
  read_layers(json, *config);
  constexpr int64_t kMostIterations = 1000;
  config->streams = json["hc_mult"].present() ? json["hc_mult"].integer(1, ops::kMaxStreams) : 4;
  config->connections.norm_epsilon = static_cast<float>(config->norm_epsilon);
  if (const Json iterations = json["hc_sinkhorn_iters"]; iterations.present())
    config->connections.sinkhorn.iterations = iterations.integer(1, kMostIterations);
  (is_base ? read_base : read_deepseek)(json, *config);
  return config;
}

}  // namespace weft::nn
