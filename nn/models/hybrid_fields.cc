#include "weft/nn/models/hybrid_fields.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <string>

#include "weft/nn/models/rope_config.h"

namespace weft::nn {
namespace {

constexpr const char* kSliding = "sliding_attention";
constexpr const char* kSparse = "compressed_sparse_attention";
constexpr const char* kHeavy = "heavily_compressed_attention";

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
CompressedAttentionShape read_common_attention(const Json& json, const DecoderConfig& config) {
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
          .query_rank =
              json["q_lora_rank"].present() ? json["q_lora_rank"].integer(1, kMaxNormWidth) : config.hidden,
          .output_groups = groups,
          .output_rank = read_size(json["o_lora_rank"], std::max<int64_t>(config.hidden / groups, 1)),
          .window = read_size(json["sliding_window"], 128),
          .has_sink = json["attention_sink"].flag_or(true),
          .norm_epsilon = static_cast<float>(config.norm_epsilon)};
}

}  // namespace

std::vector<Json> per_layer(const Json& field, int64_t layers) {
  std::vector<Json> items = field.items();
  if (std::ssize(items) < layers)
    field.refuse(absl::StrCat("needs an item for each of the ", layers, " layers"));
  items.resize(layers);
  return items;
}

std::vector<CompressedAttentionShape> read_compressed_attention(const Json& json,
                                                                const DecoderConfig& config) {
  const CompressedAttentionShape common = read_common_attention(json, config);
  const auto ratio = [&](const char* type, const char* older_name, int64_t fallback) {
    return read_size(json[older_name], read_size(json["compress_rates"][type], fallback));
  };
  std::vector<CompressedAttentionShape> shapes;
  for (const std::string& type : read_layer_types(json, config.layers)) {
    CompressedAttentionShape& shape = shapes.emplace_back(common);
    if (type == kHeavy) shape.compression = {.ratio = ratio(kHeavy, "compress_rate_hca", 128)};
    if (type != kSparse) continue;
    shape.compression = {.ratio = ratio(kSparse, "compress_rate_csa", 4), .overlap = true};
    shape.indexer = {read_size(json["index_n_heads"]), json["index_head_dim"].integer(1, ops::kMaxKeyWidth),
                     read_size(json["index_topk"])};
  }
  return shapes;
}

RopeConfig read_partial_rope(const Json& field, int64_t channels, const Json& theta, const Json& scaling,
                             const DecoderConfig& config, const CompressedAttentionShape& shape) {
  const int64_t most = shape.indexer ? std::min(shape.head_size, shape.indexer->head_size) : shape.head_size;
  if (channels % 2 != 0 || channels < 0 || channels > most) {
    field.refuse(absl::StrCat("so ", channels, " channels would get RoPE: needs an even number up to ", most,
                              ", the size of the narrowest head"));
  }
  return channels == 0 ? RopeConfig() : read_rope(scaling, channels, read_theta(theta), config.max_positions);
}

HyperResidualShape read_hyper_residual(const Json& json, const DecoderConfig& config) {
  constexpr int64_t kMostIterations = 1000;
  HyperResidualShape shape{
      .streams = json["hc_mult"].present() ? json["hc_mult"].integer(1, ops::kMaxStreams) : 4,
      .hidden = config.hidden,
      .projection_initializer = normally_distributed(config.initial_deviation)};
  shape.options.norm_epsilon = static_cast<float>(config.norm_epsilon);
  if (const Json iterations = json["hc_sinkhorn_iters"]; iterations.present())
    shape.options.sinkhorn.iterations = iterations.integer(1, kMostIterations);
  return shape;
}

void set_hybrid_names(DecoderConfig& config) {
  const CheckpointNames modules =
      CheckpointNames::modules().with({{"attention_connection.", "attn_hc."},
                                       {"feed_forward_connection.", "ffn_hc."},
                                       {"merge.", "model.hc_head.hc_"},
                                       {"projection", "fn"},
                                       {"bias", "base"},
                                       {"gains", "scale"},
                                       {"latent.", "q_a_proj."},
                                       {"latent_norm", "q_a_norm.weight"},
                                       {"queries.", "q_b_proj."},
                                       {"keys.", "kv_proj."},
                                       {"key_norm", "kv_norm.weight"},
                                       {"sink", "sinks"},
                                       {"groups", "o_a_proj.weight"},
                                       {"output.", "o_b_proj."},
                                       {"indexer.", "compressor.indexer."},
                                       {"indexer.compressor.", "compressor.indexer."},
                                       {"head_weights.", "scorer.weights_proj."},
                                       {"values.", "kv_proj."},
                                       {"gates.", "gate_proj."},
                                       {"norm", "kv_norm.weight"},
                                       {"expert_table", "mlp.gate.tid2eid"}});
  const CheckpointNames saved = modules.with({{"head", "head.weight"},
                                              {"attention_connection.", "hc_attn_"},
                                              {"feed_forward_connection.", "hc_ffn_"},
                                              {"attention_norm", "attn_norm.weight"},
                                              {"feed_forward_norm", "ffn_norm.weight"},
                                              {"attention.", "attn."},
                                              {"latent.", "wq_a."},
                                              {"latent_norm", "q_norm.weight"},
                                              {"queries.", "wq_b."},
                                              {"keys.", "wkv."},
                                              {"key_norm", "norm.weight"},
                                              {"sink", "attn_sink"},
                                              {"groups", "wo_a.weight"},
                                              {"output.", "wo_b."},
                                              {"indexer.", "indexer."},
                                              {"indexer.compressor.", "indexer.compressor."},
                                              {"head_weights.", "weights_proj."},
                                              {"values.", "wkv."},
                                              {"gates.", "wgate."},
                                              {"position_bias", "ape"},
                                              {"norm", "norm.weight"},
                                              {"expert_table", "ffn.gate.tid2eid"},
                                              {"dense.", "ffn."},
                                              {"mixture.", "ffn."},
                                              {"selection_bias", "gate.bias"},
                                              {"experts.gate_up", "experts.#.{w1,w3}.weight"},
                                              {"experts.down", "experts.#.w2.weight"},
                                              {"gate_up.", "{w1,w3}."},
                                              {"down.", "w2."}});
  const CheckpointNames deepseek = saved.with({{"embedding", "embed.weight"},
                                               {"final_norm", "norm.weight"},
                                               {"merge.", "hc_head_"},
                                               {"blocks.", "layers."},
                                               {"key_norm", "kv_norm.weight"}});
  config.names = {saved, deepseek, modules};
  // Multi-token prediction, which only speculative decoding runs.
  config.ignored_prefixes = {"mtp.", "model.mtp."};
}

}  // namespace weft::nn
