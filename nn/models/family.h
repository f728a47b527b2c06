// A family maps the fields of a config.json to the decoder's parts, and a checkpoint's names to its
// parameters. Each is one file, families/MODEL_TYPE.cc, that defines `Family families::MODEL_TYPE()`. The
// build lists those files. This header has the readers that they share.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "weft/nn/models/config_fields.h"
#include "weft/nn/models/decoder_config.h"

namespace weft::nn {

struct Family {
  /// The class that transformers loads it with, or "".
  const char* architecture = "";
  /// What transformers takes for a field that is left out. The main sizes have none here: they must be given.
  const char* defaults = "{}";
  /// Sets `each_layer`, and whatever else sets it apart from Llama. `config` has the common fields already.
  void (*read)(const Json& json, DecoderConfig& config) = nullptr;
  /// Whether `read` applies `per_layer_config`, which is otherwise refused.
  bool reads_layer_configs = false;
  /// Whether its tensors and adapters may be named as in the text model alone or as among towers.
  /// transformers loads some text models out of their multimodal folders, and then saves a mixture of the
  /// two.
  bool reads_either_prefix = false;
  /// Of a multimodal model: the prefixes of the tensors that are not its text model's. That one's fields are
  /// then in `text_config`, and its tensors under "model.language_model.".
  std::vector<std::string> towers;
};

/// The multimodal model whose text model is of the family `text`.
Family with_towers(Family text, const char* architecture, std::vector<std::string> towers);

/// Those that other families are built on.
namespace families {
Family deepseek_v3();
Family gemma4_text();
}  // namespace families

/// By model_type. CMake generates its definition.
std::map<std::string, Family> all_families();

struct RopeDefaults {
  double theta = 10000;
  /// The default partial_rotary_factor. A family with 1 has no other.
  double share = 1;
};

/// The rotation of heads of `head_size` channels.
RopeConfig read_rotation(const Json& json, const DecoderConfig& config, int64_t head_size,
                         const RopeDefaults& defaults = {});
/// Refuses `field`, from which a head's size follows, if the attention kernels cannot take that size.
void check_head_size(const Json& field, int64_t size);
/// A list with one of the `known` words for each layer, or an empty one if the field is absent.
std::vector<std::string> read_layer_list(const Json& field, const DecoderConfig& config,
                                         const std::vector<std::string>& known);

/// Grouped-query attention with RoPE, and with no bias, norm or window.
AttentionShape read_attention(const Json& json, const DecoderConfig& config,
                              const RopeDefaults& defaults = {});
/// The same with `attention_bias` on all four projections.
AttentionShape read_biased_attention(const Json& json, const DecoderConfig& config,
                                     const RopeDefaults& defaults = {});
/// A layer's window under `use_sliding_window`, or 0. `layer_types` says whether it has one, or else
/// `usually_slides`.
int64_t read_qwen_window(const Json& json, int64_t layer, bool usually_slides);

/// Of `intermediate_size`.
MlpShape read_mlp(const Json& json, const DecoderConfig& config);
/// A softmax router, and experts whose `count` and `width` are in the fields of these names. The count may
/// also be `num_local_experts`. It sets the config's sizes of experts too.
MixtureShape read_mixture(const Json& json, const char* count, const char* width, DecoderConfig& config,
                          const char* top_k = "num_experts_per_tok");
/// Qwen2-MoE's experts, with one more that is shared and has a gate. It gives that one's names too.
MixtureShape read_qwen_shared_mixture(const Json& json, DecoderConfig& config);
/// `mixture`, or an MLP for a layer that `decoder_sparse_step` or `mlp_only_layers` makes dense.
FeedForwardShape read_qwen_feed_forward(const Json& json, const DecoderConfig& config,
                                        const MixtureShape& mixture, int64_t layer);

}  // namespace weft::nn
