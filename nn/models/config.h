#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/nn/adaptation.h"
#include "weft/nn/io/json.h"
#include "weft/nn/models/weights.h"
#include "weft/nn/placement.h"

namespace weft::nn {

class LanguageModel;

/// What a config is read for. Fields that act only in training, such as dropout, do not matter to inference.
enum class Purpose : uint8_t { training, inference };

/// What a config.json says of a model of any architecture. Each architecture adds its own fields.
struct ModelConfig {
  /// No size in a config may be larger.
  static constexpr int64_t kMaxSize = int64_t{1} << 24;
  static constexpr int64_t kMaxLayers = 4096;
  /// The most experts in all layers together.
  static constexpr int64_t kMaxExperts = int64_t{1} << 20;

  virtual ~ModelConfig() = default;

  /// The model, whose parameters have no memory yet: see `fill_parameters`.
  [[nodiscard]] std::unique_ptr<LanguageModel> build(const Placement& placement) const;
  /// The same, before its adaptation.
  [[nodiscard]] virtual std::unique_ptr<LanguageModel> construct(const Placement& placement) const = 0;
  /// Sets the initializer and the checkpoint layouts (`spellings`) of a weight whose name and shape are
  /// given.
  virtual void describe(Weight& weight) const = 0;
  /// The same, for a caller that has the weight's parameter at hand, and so what its layer declares of it.
  virtual void describe_parameter(Weight& weight, const Parameter& /*declared*/) const { describe(weight); }
  /// Whether a checkpoint's tensor that is no weight can be left out, since it changes no result.
  [[nodiscard]] virtual bool ignores(const std::string& tensor) const;

  /// The weights of a model in `dtype`, in the model's order. Tied weights come once.
  [[nodiscard]] std::vector<Weight> weights(DType dtype = f32) const;
  /// The count without adapters. It is a real number, since a config may ask for more than an integer holds.
  [[nodiscard]] double parameter_count() const;

  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  /// The layers that have routed experts. In a dense model, this and the next three are 0.
  int64_t routers = 0;
  int64_t experts = 0;
  int64_t expert_width = 0;
  int64_t top_k = 0;
  /// The intermediate sizes of the dense MLP and of the shared expert.
  int64_t dense_width = 0;
  int64_t shared_width = 0;
  bool tied_head = false;
  double norm_epsilon = 0;

  /// The longest context that the model was made for.
  int64_t max_positions = 0;
  double initial_deviation = 0;
  double balance_weight = 0;
  /// The first is the one that ends a document.
  std::vector<int64_t> end_tokens;
  std::optional<int64_t> padding_token;

  Adaptation adaptation;

  /// The class that transformers loads it with, or "" if there is none.
  std::string architecture;
  /// The config.json that this was read from. It is saved with the model.
  Json source;
  /// The fields of `source` that count layers which are skipped in reading. A saved model has 0 in them.
  std::vector<std::string> skipped_layer_fields;
  Purpose purpose = Purpose::training;
};

/// Reads a Hugging Face config.json. A field that would change the result is applied or refused by name.
std::shared_ptr<const ModelConfig> read_config(const Json& stored);
std::shared_ptr<const ModelConfig> read_config(const Json& stored, Purpose purpose);

}  // namespace weft::nn
