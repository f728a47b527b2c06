// How the decoder's parameters start, and what checkpoints call them.
#include <absl/strings/str_cat.h>

#include <map>

#include "weft/nn/models/decoder_config.h"
#include "weft/nn/models/weight_rules.h"

namespace weft::nn {
namespace {

constexpr const char* kLayers = "model.layers.";

std::vector<Spelling> one_of(const std::vector<std::string>& names, const Shape& shape) {
  std::vector<Spelling> spellings;
  spellings.reserve(names.size());
  for (const std::string& name : names) spellings.push_back({{name, shape}});
  return spellings;
}

Shape with_rows(Shape shape, int64_t rows) {
  shape[0] = rows;
  return shape;
}

std::vector<Spelling> spell_experts(const MixtureNames& names, bool is_down, const Shape& shape) {
  std::vector<Spelling> spellings = one_of(is_down ? names.fused_down : names.fused_gate_up, shape);
  if (names.each.empty()) return spellings;
  const std::vector<std::string> own = is_down ? std::vector{names.down} : std::vector{names.gate, names.up};
  spellings.insert(spellings.begin(), spell_each_expert(shape, names.each, own));
  return spellings;
}

/// `name` is that of a Linear's weight or bias.
Spelling spell_projection(const DecoderConfig& config, const std::string& name, const Shape& shape) {
  const std::string kind = name.ends_with(".bias") ? "_proj.bias" : "_proj.weight";
  if (name.starts_with("attention.output.")) return {{"self_attn.o" + kind, shape}};
  if (name.starts_with("attention.qkv.")) {
    const Shape shared = with_rows(shape, config.kv_heads * config.head_size);
    return {{"self_attn.q" + kind, with_rows(shape, config.heads * config.head_size)},
            {"self_attn.k" + kind, shared},
            {"self_attn.v" + kind, shared}};
  }
  const std::string owner = name.starts_with("dense.") ? "mlp." : "mlp.shared_experts.";
  if (name.find(".down.") != std::string::npos) return {{owner + "down" + kind, shape}};
  const Shape half = with_rows(shape, shape[0] / 2);
  return {{owner + "gate" + kind, half}, {owner + "up" + kind, half}};
}

/// `name` and the results lack the layer's prefix.
std::vector<Spelling> spell_in_layer(const DecoderConfig& config, const std::string& name,
                                     const Shape& shape) {
  const std::map<std::string, std::vector<std::string>> whole = {
      {"attention_norm", {"input_layernorm.weight"}},
      {"attention.q_norm", {"self_attn.q_norm.weight"}},
      {"attention.k_norm", {"self_attn.k_norm.weight"}},
      {"feed_forward_norm", {"post_attention_layernorm.weight"}},
      {"mixture.router", config.names.router},
      {"mixture.selection_bias", {"mlp.gate.e_score_correction_bias"}}};
  if (whole.contains(name)) return one_of(whole.at(name), shape);
  if (name.starts_with("mixture.experts.")) return spell_experts(config.names, name.ends_with("down"), shape);
  return {spell_projection(config, name, shape)};
}

std::vector<Spelling> spell(const DecoderConfig& config, const std::string& name, const Shape& shape) {
  if (name == "final_norm") return one_of({"model.norm.weight"}, shape);
  if (name == "head") return one_of({"lm_head.weight"}, shape);
  if (name == "embedding") {
    std::vector<std::string> names{"model.embed_tokens.weight"};
    if (config.tied_head) names.emplace_back("lm_head.weight");
    return one_of(names, shape);
  }
  const size_t number = name.find('.') + 1;
  const size_t rest = name.find('.', number) + 1;
  std::vector<Spelling> spellings = spell_in_layer(config, name.substr(rest), shape);
  for (Spelling& spelling : spellings) {
    for (Piece& piece : spelling) piece.name.insert(0, kLayers + name.substr(number, rest - number));
  }
  return spellings;
}

}  // namespace

void DecoderConfig::describe(Weight& weight) const {
  weight.spellings = spell(*this, weight.name, weight.shape);
  weight.initializer = normally_distributed(initial_deviation);
  if (weight.name.ends_with("norm")) weight.initializer = all_equal_to(1);
  if (weight.name.ends_with("bias")) weight.initializer = all_equal_to(0);
  if (weight.name == "embedding" && padding_token)
    weight.initializer = with_zero_row(weight.initializer, *padding_token, hidden);
}

bool DecoderConfig::ignores(const std::string& tensor) const {
  for (int64_t layer = layers; layer < layers + draft_layers; ++layer) {
    if (tensor.starts_with(absl::StrCat(kLayers, layer, "."))) return true;
  }
  return ModelConfig::ignores(tensor);
}

}  // namespace weft::nn
