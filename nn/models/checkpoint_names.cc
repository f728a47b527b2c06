#include "weft/nn/models/checkpoint_names.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "weft/dsl/error.h"

namespace weft::nn {
namespace {

std::string translate(const CheckpointNames::Steps& steps, std::string_view name) {
  // In descending order, a key comes before its own prefixes.
  for (const auto& [key, translation] : steps) {
    if (key == name) return translation;
    if (key.ends_with('.') && name.starts_with(key))
      return translation + translate(steps, name.substr(key.size()));
  }
  const size_t dot = name.find('.');
  if (dot == std::string_view::npos) return std::string(name);
  return std::string(name.substr(0, dot + 1)) + translate(steps, name.substr(dot + 1));
}

Spelling spell_parts(const std::string& pattern, Shape shape, const std::vector<RowPart>& parts) {
  const size_t open = pattern.find('{');
  if (open == std::string::npos) return {{pattern, shape}};
  const size_t close = pattern.find('}');
  const std::vector<std::string> words = absl::StrSplit(pattern.substr(open + 1, close - open - 1), ',');
  Spelling pieces;
  for (const RowPart& part : parts) {
    shape[0] = part.rows;
    pieces.push_back({pattern.substr(0, open) + words.at(pieces.size()) + pattern.substr(close + 1), shape});
  }
  return pieces;
}

Spelling spell_tensors(const std::string& pattern, const Shape& shape, const std::vector<RowPart>& parts) {
  if (pattern.find('#') == std::string::npos) return spell_parts(pattern, shape, parts);
  const Spelling of_one = spell_parts(pattern, Shape(shape.begin() + 1, shape.end()), parts);
  Spelling pieces;
  for (int64_t expert = 0; expert < shape[0]; ++expert) {
    for (const Piece& piece : of_one)
      pieces.push_back({absl::StrReplaceAll(piece.name, {{"#", absl::StrCat(expert)}}), piece.shape});
  }
  return pieces;
}

}  // namespace

CheckpointNames CheckpointNames::modules() {
  return {{{"embedding", "model.embed_tokens.weight"},
           {"final_norm", "model.norm.weight"},
           {"head", "lm_head.weight"},
           {"blocks.", "model.layers."},
           {"attention_norm", "input_layernorm.weight"},
           {"feed_forward_norm", "post_attention_layernorm.weight"},
           {"attention.", "self_attn."},
           {"qkv.", "{q,k,v}_proj."},
           {"q_norm", "q_norm.weight"},
           {"k_norm", "k_norm.weight"},
           {"output.", "o_proj."},
           {"dense.", "mlp."},
           {"gate_up.", "{gate,up}_proj."},
           {"down.", "down_proj."},
           {"mixture.", "mlp."},
           {"router", "gate.weight"},
           {"selection_bias", "gate.e_score_correction_bias"},
           {"shared.", "shared_experts."},
           {"experts.gate_up", "experts.gate_up_proj"},
           {"experts.down", "experts.down_proj"}}};
}

CheckpointNames CheckpointNames::saved() {
  return modules().with({{"experts.gate_up", "experts.#.{gate,up}_proj.weight"},
                         {"experts.down", "experts.#.down_proj.weight"}});
}

CheckpointNames CheckpointNames::with(Steps changes) const {
  changes.insert(steps.begin(), steps.end());
  return {std::move(changes)};
}

Spelling CheckpointNames::spell(const std::string& name, const Shape& shape,
                                const std::vector<RowPart>& parts) const {
  const std::string translation = translate(steps, name);
  absl::string_view pattern = translation;
  const bool transposes = absl::ConsumeSuffix(&pattern, "|transpose");
  const bool interleaves = absl::ConsumeSuffix(&pattern, "|interleave");
  if (!transposes && !interleaves) return spell_tensors(translation, shape, parts);
  if ((transposes && shape.size() != 3) || (interleaves && (shape.size() < 2 || parts.empty())))
    throw InternalError(absl::StrCat(translation, " does not fit ", name, " of shape ", to_string(shape)));
  Piece piece{std::string(pattern), shape, {shape, interleaves ? std::ssize(parts) : 1, transposes}};
  if (transposes) std::swap(piece.shape[1], piece.shape[2]);
  return {piece};
}

}  // namespace weft::nn
