// How the hybrid model's parameters start, and what checkpoints call them. Weft saves the names that
// transformers saves. It also reads those of DeepSeek's own files, and those of transformers' modules.
#include <absl/strings/str_replace.h>

#include <cmath>
#include <functional>
#include <map>
#include <utility>

#include "weft/nn/models/hybrid_config.h"
#include "weft/nn/models/weight_rules.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::nn {
namespace {

/// A tensor's name in a saved file, and among transformers' modules.
struct Names {
  std::string saved;
  std::string module;
};

Names operator+(const Names& a, const Names& b) { return {a.saved + b.saved, a.module + b.module}; }

/// Each step of a dotted name, or run of steps, adds to the checkpoint's name. The longest match counts.
Names translate(std::string_view name) {
  static const std::map<std::string, Names, std::greater<>> steps = {
      {"attention_connection.", {"hc_attn_", "attn_hc."}},
      {"feed_forward_connection.", {"hc_ffn_", "ffn_hc."}},
      {"attention_norm", {"attn_norm.weight", "input_layernorm.weight"}},
      {"feed_forward_norm", {"ffn_norm.weight", "post_attention_layernorm.weight"}},
      {"projection", {"fn", "fn"}},
      {"bias", {"base", "base"}},
      {"gains", {"scale", "scale"}},
      {"weight", {"weight", "weight"}},

      {"attention.", {"attn.", "self_attn."}},
      {"latent.", {"wq_a.", "q_a_proj."}},
      {"latent_norm", {"q_norm.weight", "q_a_norm.weight"}},
      {"queries.", {"wq_b.", "q_b_proj."}},
      {"keys.", {"wkv.", "kv_proj."}},
      {"key_norm", {"norm.weight", "kv_norm.weight"}},
      {"sink", {"attn_sink", "sinks"}},
      {"groups", {"wo_a.weight", "o_a_proj.weight"}},
      {"output.", {"wo_b.", "o_b_proj."}},
      {"compressor.", {"compressor.", "compressor."}},
      {"indexer.", {"indexer.", "compressor.indexer."}},
      {"indexer.compressor.", {"indexer.compressor.", "compressor.indexer."}},
      {"head_weights.", {"weights_proj.", "scorer.weights_proj."}},
      {"values.", {"wkv.", "kv_proj."}},
      {"gates.", {"wgate.", "gate_proj."}},
      {"position_bias", {"ape", "position_bias"}},
      {"norm", {"norm.weight", "kv_norm.weight"}},

      {"expert_table", {"ffn.gate.tid2eid", "mlp.gate.tid2eid"}},
      {"dense.", {"ffn.", "mlp."}},
      {"mixture.", {"ffn.", "mlp."}},
      {"router", {"gate.weight", "gate.weight"}},
      {"selection_bias", {"gate.bias", "gate.e_score_correction_bias"}},
      {"shared.", {"shared_experts.", "shared_experts."}},
      {"experts.gate_up", {"experts.", "experts.gate_up_proj"}},
      {"experts.down", {"experts.", "experts.down_proj"}},
      {"gate_up.", {"w1.", "gate_proj."}},
      {"down.", {"w2.", "down_proj."}}};
  for (const auto& [step, names] : steps) {
    if (name.starts_with(step)) return names + translate(name.substr(step.size()));
  }
  return {std::string(name), std::string(name)};
}

/// The tensors of one weight, of which the first has the name `first`.
Spelling spell(const std::string& weight, const Shape& shape, const std::string& first) {
  if (first.ends_with("experts.")) {
    using List = std::vector<std::string>;
    return spell_each_expert(shape, first,
                             weight.ends_with("down") ? List{"w2.weight"} : List{"w1.weight", "w3.weight"});
  }
  if (!weight.ends_with("gate_up.weight")) return {{first, shape}};
  const Shape half{shape[0] / 2, shape[1]};
  return {{first, half}, {absl::StrReplaceAll(first, {{"w1.", "w3."}, {"gate_proj.", "up_proj."}}), half}};
}

std::vector<std::string> first_names(const HybridConfig& config, std::string_view name) {
  if (name == "final_norm") return {"model.norm.weight", "norm.weight"};
  if (name == "head") return {"head.weight", "lm_head.weight"};
  if (name == "embedding") {
    std::vector<std::string> names{"model.embed_tokens.weight", "embed.weight"};
    if (config.tied_head) names.insert(names.end(), {"head.weight", "lm_head.weight"});
    return names;
  }
  const bool merges = name.starts_with("merge.");
  name.remove_prefix(name.find('.') + 1);
  if (merges) return {"model.hc_head.hc_" + translate(name).saved, "hc_head_" + translate(name).saved};

  const size_t rest = name.find('.') + 1;
  const std::string layer = "layers." + std::string(name.substr(0, rest));
  const auto [saved, module] = translate(name.substr(rest));
  return {"model." + layer + saved, layer + absl::StrReplaceAll(saved, {{"attn.norm.", "attn.kv_norm."}}),
          "model." + layer + module};
}

/// For a few values that depend on their place.
Initializer computed(std::function<double(int64_t)> value_at) {
  return [value_at = std::move(value_at)](const Tensor& out, int64_t offset, uint64_t /*seed*/) {
    std::vector<float> values;
    for (int64_t i = 0; i < out.size(0); ++i) values.push_back(static_cast<float>(value_at(offset + i)));
    ops::copy(Tensor::from_floats(values, out.shape(), out.dtype(), out.device()), out);
  };
}

/// A connection starts near a plain residual: the branch reads the streams' mean, and each stream keeps
/// itself.
Initializer base_connection_bias(int64_t n) {
  return computed([n](int64_t i) {
    if (i < n) return n == 1 ? 0 : -std::log(static_cast<double>(n - 1));
    return i >= 2 * n && (i - 2 * n) % (n + 1) == 0 ? 2.0 : 0.0;
  });
}

Initializer initializer_of(const HybridConfig& config, const Weight& weight) {
  const std::string& name = weight.name;
  const bool is_base = config.variant == HybridConfig::Variant::base;
  if (name.ends_with("norm")) return all_equal_to(1);
  if (name.ends_with("gains")) return all_equal_to(is_base ? 0.01F : 1);
  if (is_base && name.ends_with("connection.bias")) return base_connection_bias(config.streams);
  if (name.ends_with("bias") || name.ends_with("sink")) return all_equal_to(0);
  if (name.ends_with("expert_table"))
    return computed([experts = config.experts](int64_t i) { return static_cast<double>(i % experts); });
  if (!is_base) return normally_distributed(config.initial_deviation);
  if (name == "embedding") return normally_distributed(1);
  const double inverse_root = 1 / std::sqrt(static_cast<double>(weight.shape.back()));
  return name.ends_with("projection") ? normally_distributed(inverse_root)
                                      : uniformly_distributed(inverse_root);
}

}  // namespace

void HybridConfig::describe(Weight& weight) const {
  weight.initializer = initializer_of(*this, weight);
  if (weight.name == "embedding" && padding_token)
    weight.initializer = with_zero_row(weight.initializer, *padding_token, hidden);
  for (const std::string& first : first_names(*this, weight.name))
    weight.spellings.push_back(spell(weight.name, weight.shape, first));
}

bool HybridConfig::ignores(const std::string& tensor) const {
  // Multi-token prediction, which only speculative decoding runs.
  return tensor.starts_with("mtp.") || tensor.starts_with("model.mtp.") || ModelConfig::ignores(tensor);
}

}  // namespace weft::nn
