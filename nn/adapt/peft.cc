#include "weft/nn/adapt/peft.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>

#include <cmath>
#include <functional>
#include <map>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/nn/adapt/adapt.h"
#include "weft/nn/adapt/adaptation_json.h"
#include "weft/nn/io/files.h"
#include "weft/nn/io/safetensors.h"
#include "weft/nn/models/arrangement.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::nn {
namespace {

/// PEFT goes by the names of transformers' modules, which are the last of a weight's spellings.
class PeftFolder {
 public:
  PeftFolder(const ModelConfig& config, const WeightSource& source)
      : source_(&source), lora_(config.adaptation.lora.value()) {}

  /// transformers has a module for each piece of a fused matrix. `parts` are the adapters of one weight.
  void add_linear(const std::vector<Origin>& parts) {
    int64_t end = 0;
    for (const Piece& piece : parts[0].spellings.back()) {
      const int64_t begin = std::exchange(end, end + piece.shape[0]);
      std::vector<Origin> within;
      for (Origin part : parts) {
        if (part.first_row < begin || part.first_row >= end) continue;
        part.first_row -= begin;
        within.push_back(std::move(part));
      }
      if (within.empty()) continue;
      const std::string& module = modules_.emplace_back(absl::StripSuffix(piece.name, ".weight"));
      add(module, module, {1, piece.shape[0], piece.shape[1]}, piece.arrangement, within);
    }
  }

  /// It has one parameter for the gate and up rows of all experts. A transposed one has the same factors.
  void add_experts(const std::vector<Origin>& parts, bool is_wrapped) {
    const Piece& piece = parts[0].spellings.back().front();
    parameters_.push_back(piece.name);
    add(piece.name.substr(0, piece.name.rfind('.')) + (is_wrapped ? ".base_layer" : ""), piece.name,
        parts[0].whole, piece.arrangement, parts);
  }

  void write(const std::string& base, const Path& folder) const {
    const auto pattern = [&](const std::function<double(double parts)>& value) {
      std::vector<std::string> members;
      members.reserve(joined_.size());
      for (const auto& [name, parts] : joined_)
        members.push_back(absl::StrFormat("%s: %.17g", Json::quote(name), value(static_cast<double>(parts))));
      return "{" + absl::StrJoin(members, ",") + "}";
    };
    // PEFT has no dropout for experts.
    const std::string text = absl::StrFormat(
        R"({"peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": %s, "inference_mode": true, "bias": "none",
            "r": %d, "lora_alpha": %.17g, "lora_dropout": %.17g, "use_rslora": %s, "target_modules": %s, "target_parameters": %s,
            "rank_pattern": %s, "alpha_pattern": %s})",
        base.empty() ? "null" : Json::quote(base), lora_.rank, lora_.alpha,
        parameters_.empty() ? lora_.dropout : 0, lora_.rank_stabilized ? "true" : "false",
        spell_names(modules_), parameters_.empty() ? "null" : spell_names(parameters_),
        pattern([&](double parts) { return parts * static_cast<double>(lora_.rank); }),
        pattern(
            [&](double parts) { return lora_.alpha * (lora_.rank_stabilized ? std::sqrt(parts) : parts); }));
    write_safetensors(folder / kPeftWeights, tensors_);
    write_text(folder / kPeftConfig, Json::parse(text, "PEFT's config").dump());
  }

 private:
  [[nodiscard]] Tensor read(const Origin& origin, const std::string& factor, const Shape& shape) const {
    Tensor values = Tensor::empty(shape, f32, Device::cpu());
    (*source_)(origin.module + factor, values, 0);
    return values;
  }

  /// The adapters of several parts of the matrices `shape`, [E,N,K], become one that has the sum of their
  /// ranks, and whose B is block-diagonal. `target` is the name by which PEFT looks up that rank.
  void add(const std::string& module, const std::string& target, const Shape& shape,
           const Arrangement& arrangement, const std::vector<Origin>& parts) {
    const int64_t rank = lora_.rank * std::ssize(parts);
    const Tensor a = Tensor::empty({shape[0], rank, shape[2]}, f32, Device::cpu());
    const Tensor b = Tensor::zeros({shape[1], rank, shape[0]}, f32, Device::cpu());
    int64_t first = 0;
    for (const Origin& part : parts) {
      ops::copy(read(part, ".a", {shape[0], lora_.rank, shape[2]}), a.slice(1, first, first + lora_.rank));
      ops::copy(read(part, ".b", {shape[0], part.rows, lora_.rank}),
                b.slice(0, part.first_row, part.first_row + part.rows)
                    .slice(1, first, first + lora_.rank)
                    .transposed(0, 2)
                    .transposed(1, 2));
      first += lora_.rank;
    }
    if (parts.size() > 1) joined_[target.substr(target.rfind('.') + 1)] = std::ssize(parts);
    const Spelling rows{{module, b.shape(), {{1, shape[1], rank * shape[0]}, arrangement.parts}}};
    tensors_.push_back({peft_tensor(module, 'A'), a.reshape({-1, shape[2]})});
    tensors_.push_back({peft_tensor(module, 'B'), arranged(rows, b.reshape({-1})).reshape({shape[1], -1})});
  }

  const WeightSource* source_;
  LoraOptions lora_;
  std::vector<NamedTensor> tensors_;
  std::vector<std::string> modules_;
  std::vector<std::string> parameters_;
  /// How many adapters have become one, by the last word of its target.
  std::map<std::string, int64_t> joined_;
};

}  // namespace

void save_peft_adapters(const ModelConfig& config, const WeightSource& source, const Path& folder) {
  if (!config.adaptation.lora)
    throw ValueError("the model has no adapters: it was trained without --lora-rank");
  if (read_provenance(config.source).is_changed) {
    throw ValueError(
        "the run also trained other weights than its adapters, by --unfreeze or --add-tokens: export the "
        "merged model instead");
  }
  if (config.architecture.empty())
    throw ValueError("transformers and PEFT cannot load this architecture: export the merged model instead");

  PeftFolder peft(config, source);
  std::vector<std::vector<Origin>> matrices;
  std::map<std::string, std::vector<Origin>> experts;
  for (const Origin& origin : origins(config).adapters) {
    if (origin.whole.size() == 3) {
      experts[origin.weight].push_back(origin);
      continue;
    }
    if (matrices.empty() || matrices.back()[0].weight != origin.weight) matrices.emplace_back();
    matrices.back().push_back(origin);
  }
  for (const std::vector<Origin>& parts : matrices) peft.add_linear(parts);
  for (const auto& [weight, parts] : experts) {
    // PEFT wraps the module once for each parameter, so the second's wrapper holds the first's.
    const std::string down = weight.substr(0, weight.rfind('.')) + ".down";
    peft.add_experts(parts, weight != down && experts.contains(down));
  }
  peft.write(read_provenance(config.source).folder, folder);
}

}  // namespace weft::nn
