#include "weft/nn/models/checkpoint_names.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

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

/// The tensors that `pattern` names, before any transform.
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

struct Transform {
  std::string verb;
  std::vector<int> arguments;
};

/// Takes them out of `pattern`.
std::vector<Transform> extract_transforms(std::string& pattern) {
  std::vector<Transform> transforms;
  for (size_t bar = pattern.find('|'); bar != std::string::npos; bar = pattern.find('|')) {
    const size_t length = std::min(pattern.find_first_of("|.", bar + 1), pattern.size()) - bar;
    const std::vector<std::string> words =
        absl::StrSplit(pattern.substr(bar + 1, length - 1), absl::ByAnyChar("(, )"), absl::SkipEmpty());
    Transform& transform = transforms.emplace_back(Transform{words.at(0), {}});
    for (size_t i = 1; i < words.size(); ++i) transform.arguments.push_back(std::stoi(words[i]));
    pattern.erase(bar, length);
  }
  return transforms;
}

/// Each part's rows in one turn, or nothing if the parts do not fill `size` in equal turns.
std::vector<int64_t> runs_of(const std::vector<RowPart>& parts, int64_t size, int64_t turns) {
  std::vector<int64_t> runs;
  for (const RowPart& part : parts) {
    if (turns < 1 || part.rows % turns != 0) return {};
    runs.push_back(part.rows / turns);
    size -= part.rows;
  }
  return size == 0 ? runs : std::vector<int64_t>();
}

/// Returns whether the transform fits the piece, and follows those that it has had.
bool apply_transform(const Transform& transform, const std::vector<RowPart>& parts, Piece& piece) {
  const auto& [verb, arguments] = transform;
  Arrangement& arrangement = piece.arrangement;
  Shape& shape = piece.shape;
  const int dimension = arguments.empty() ? -1 : arguments[0];
  if (verb == "unsqueeze") {
    if (dimension < 0 || dimension > std::ssize(shape)) return false;
    shape.insert(shape.begin() + dimension, 1);
    return true;
  }
  if (arrangement.transposed || shape != arrangement.shape) return false;
  if (verb == "transpose" && shape.size() >= 2) {
    std::swap(shape[shape.size() - 2], shape.back());
    arrangement.transposed = true;
    return true;
  }
  if (verb != "interleave" || parts.empty() || dimension < 0 || dimension >= std::ssize(shape)) return false;
  arrangement.dimension = dimension;
  arrangement.runs = runs_of(parts, shape[dimension], arguments.size() > 1 ? arguments[1] : parts[0].rows);
  return !arrangement.runs.empty();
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
  std::string pattern = translate(steps, name);
  const std::vector<Transform> transforms = extract_transforms(pattern);
  Spelling pieces = spell_tensors(pattern, shape, parts);
  if (transforms.empty()) return pieces;
  for (Piece& piece : pieces) {
    piece.arrangement.shape = piece.shape;
    for (const Transform& transform : transforms) {
      if (!apply_transform(transform, parts, piece)) {
        throw InternalError(absl::StrCat("the transform '", transform.verb, "' of ", piece.name,
                                         " does not fit ", name, " of shape ", to_string(shape)));
      }
    }
  }
  return pieces;
}

}  // namespace weft::nn
