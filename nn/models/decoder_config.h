#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "weft/nn/layers/self_attention.h"
#include "weft/nn/models/config.h"
#include "weft/nn/models/rope_config.h"
#include "weft/ops/moe/route.h"

namespace weft::nn {

/// What checkpoints call a layer's router and experts, after the layer's own prefix. The families name all
/// else alike. Of several names, the first is the one that is saved.
struct MixtureNames {
  std::vector<std::string> router{"mlp.gate.weight"};
  std::vector<std::string> fused_gate_up{"mlp.experts.gate_up_proj"};
  std::vector<std::string> fused_down{"mlp.experts.down_proj"};
  /// Unless this is empty, each expert's own three tensors are saved instead of the fused two. Their names
  /// follow this, the expert's number and a dot.
  std::string each = "mlp.experts.";
  std::string gate = "gate_proj.weight";
  std::string up = "up_proj.weight";
  std::string down = "down_proj.weight";
};

/// Everything that shapes a decoder, in terms that no family owns.
struct DecoderConfig : ModelConfig {
  struct Layer {
    /// 0 if a token sees all before it.
    int64_t window = 0;
    bool has_router = true;
  };

  [[nodiscard]] std::unique_ptr<LanguageModel> construct(const Placement& placement) const override;
  void describe(Weight& weight) const override;
  [[nodiscard]] bool ignores(const std::string& tensor) const override;

  std::vector<Layer> each_layer;
  RopeConfig rope;
  QkNorm qk_norm = QkNorm::none;
  ops::RouteOptions routing;
  bool has_qkv_bias = false;
  bool has_output_bias = false;
  bool has_dense_bias = false;
  bool has_selection_bias = false;
  bool has_f32_router_logits = false;

  /// Factors on the embedding, on q·k, on each branch before it joins the residual, and on the logits.
  float embedding_scale = 1;
  float attention_scale = 1;
  float branch_scale = 1;
  float logit_scale = 1;

  MixtureNames names;
  /// A checkpoint may have this many more layers after the last, which only speculative decoding runs.
  int64_t draft_layers = 0;
};

/// The families that map onto the decoder, and the reader of their configs.
std::vector<std::string> decoder_model_types();
std::shared_ptr<const ModelConfig> read_decoder_config(const Json& json);

}  // namespace weft::nn
