#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <variant>
#include <vector>

#include "weft/nn/layers/compressed_attention.h"
#include "weft/nn/layers/gated_delta_net.h"
#include "weft/nn/layers/hyper_connection.h"
#include "weft/nn/layers/latent_self_attention.h"
#include "weft/nn/layers/mixture.h"
#include "weft/nn/layers/parallel_mixture.h"
#include "weft/nn/layers/residual.h"
#include "weft/nn/layers/self_attention.h"
#include "weft/nn/models/checkpoint_names.h"
#include "weft/nn/models/config.h"

namespace weft::nn {

/// The parts that a decoder can be made of. A new part is one more alternative here.
using MixerShape =
    std::variant<AttentionShape, LatentAttentionShape, GatedDeltaShape, CompressedAttentionShape>;
using FeedForwardShape = std::variant<MlpShape, MixtureShape, ParallelMixtureShape>;
using ResidualShape = std::variant<PreNormShape, SandwichShape, HyperResidualShape>;

/// Everything that shapes a decoder, in terms that no family owns.
struct DecoderConfig : ModelConfig {
  struct Layer {
    MixerShape mixer;
    FeedForwardShape feed_forward;
  };

  [[nodiscard]] std::unique_ptr<LanguageModel> construct(const Placement& placement) const override;
  void describe(Weight& weight) const override;
  void describe_parameter(Weight& weight, const Parameter& declared) const override;
  [[nodiscard]] bool ignores(const std::string& tensor) const override;

  std::vector<Layer> each_layer;
  ResidualShape residual;
  float embedding_scale = 1;
  float logit_scale = 1;
  /// If above 0, the logits pass through `ops::SoftCap`.
  float logit_cap = 0;
  /// Whether the layers' indexers have a loss. Without one they get no gradient.
  bool trains_indexers = false;

  Initializer embedding_initializer;
  std::function<Initializer(int64_t fan_in)> matrix_initializer;

  /// Weights are read in any of these conventions, and saved in the first. The last is that of transformers'
  /// modules, which PEFT goes by.
  std::vector<CheckpointNames> names;
  /// Tensors whose names start so are skipped, such as those of multi-token prediction.
  std::vector<std::string> ignored_prefixes;

 private:
  /// The model's parameters by name, which the first `describe` finds. Copies of the config share them.
  struct Declared {
    std::once_flag found;
    std::map<std::string, Parameter> parameters;
  };
  std::shared_ptr<Declared> declared_ = std::make_shared<Declared>();
};

}  // namespace weft::nn
