#include "weft/nn/adapt/peft.h"

#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>

#include <map>
#include <numbers>

#include "weft/dsl/error.h"
#include "weft/nn/adapt/adapt.h"
#include "weft/nn/adapt/adaptation_json.h"
#include "weft/nn/io/files.h"
#include "weft/nn/io/safetensors.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::nn {
namespace {

/// PEFT goes by the names of transformers' modules, which are the last of a weight's spellings.
class PeftFolder {
 public:
  PeftFolder(const ModelConfig& config, const WeightSource& source)
      : source_(&source), lora_(config.adaptation.lora.value()) {}

  /// transformers has a module for each piece of a fused matrix.
  void add_linear(const Origin& origin) {
    auto piece = origin.spellings.back().begin();
    for (int64_t row = 0; row < origin.first_row; ++piece) row += piece->shape[0];
    const std::string module(absl::StripSuffix(piece->name, ".weight"));
    modules_.push_back(module);
    add(module, read(origin, ".a", {lora_.rank, origin.whole[1]}),
        read(origin, ".b", {origin.rows, lora_.rank}));
  }

  /// It has one parameter for the gate and up rows of all experts. Their adapters become one, of twice the
  /// rank, whose B is block-diagonal.
  void add_experts(const std::vector<Origin>& parts, bool is_wrapped) {
    const Shape& whole = parts[0].whole;
    const int64_t rank = lora_.rank * std::ssize(parts);
    const Tensor a = Tensor::empty({whole[0], rank, whole[2]}, f32, Device::cpu());
    const Tensor b = Tensor::zeros({whole[1], rank, whole[0]}, f32, Device::cpu());
    int64_t first = 0;
    for (const Origin& part : parts) {
      ops::copy(read(part, ".a", {whole[0], lora_.rank, whole[2]}), a.slice(1, first, first + lora_.rank));
      ops::copy(read(part, ".b", {whole[0], part.rows, lora_.rank}),
                b.slice(0, part.first_row, part.first_row + part.rows)
                    .slice(1, first, first + lora_.rank)
                    .transposed(0, 2)
                    .transposed(1, 2));
      first += lora_.rank;
    }
    const std::string& parameter = parts[0].spellings.back().front().name;
    parameters_.push_back(parameter);
    doubles_rank_ = doubles_rank_ || parts.size() > 1;
    add(parameter.substr(0, parameter.rfind('.')) + (is_wrapped ? ".base_layer" : ""),
        a.reshape({-1, whole[2]}), b.reshape({whole[1], -1}));
  }

  void write(const std::string& base, const Path& folder) const {
    const auto pattern = [&](double value) {
      return doubles_rank_ ? absl::StrFormat(R"({"gate_up_proj": %.17g})", value) : "{}";
    };
    // PEFT has no dropout for experts.
    const std::string text = absl::StrFormat(
        R"({"peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": %s, "inference_mode": true, "bias": "none",
            "r": %d, "lora_alpha": %.17g, "lora_dropout": %.17g, "use_rslora": %s, "target_modules": %s, "target_parameters": %s,
            "rank_pattern": %s, "alpha_pattern": %s})",
        base.empty() ? "null" : Json::quote(base), lora_.rank, lora_.alpha,
        parameters_.empty() ? lora_.dropout : 0, lora_.rank_stabilized ? "true" : "false",
        spell_names(modules_), parameters_.empty() ? "null" : spell_names(parameters_),
        pattern(2 * static_cast<double>(lora_.rank)),
        pattern(lora_.alpha * (lora_.rank_stabilized ? std::numbers::sqrt2 : 2)));
    write_safetensors(folder / kPeftWeights, tensors_);
    write_text(folder / kPeftConfig, Json::parse(text, "PEFT's config").dump());
  }

 private:
  [[nodiscard]] Tensor read(const Origin& origin, const std::string& factor, const Shape& shape) const {
    Tensor values = Tensor::empty(shape, f32, Device::cpu());
    (*source_)(origin.module + factor, values, 0);
    return values;
  }

  void add(const std::string& module, const Tensor& a, const Tensor& b) {
    tensors_.push_back({peft_tensor(module, 'A'), a});
    tensors_.push_back({peft_tensor(module, 'B'), b});
  }

  const WeightSource* source_;
  LoraOptions lora_;
  std::vector<NamedTensor> tensors_;
  std::vector<std::string> modules_;
  std::vector<std::string> parameters_;
  bool doubles_rank_ = false;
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
  std::map<std::string, std::vector<Origin>> experts;
  for (const Origin& origin : origins(config).adapters) {
    if (origin.whole.size() == 2) {
      peft.add_linear(origin);
    } else {
      experts[origin.weight].push_back(origin);
    }
  }
  for (const auto& [weight, parts] : experts) {
    // PEFT wraps the module once for each parameter, so the second's wrapper holds the first's.
    const std::string down = weight.substr(0, weight.rfind('.')) + ".down";
    peft.add_experts(parts, weight != down && experts.contains(down));
  }
  peft.write(read_provenance(config.source).folder, folder);
}

}  // namespace weft::nn
