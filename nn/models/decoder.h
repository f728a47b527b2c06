// The decoder-only language model that every family but the hybrid one maps onto.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "weft/nn/adapt/adaptable_model.h"
#include "weft/nn/layers/mixture.h"
#include "weft/nn/layers/self_attention.h"
#include "weft/nn/models/decoder_config.h"

namespace weft::nn {

struct Block : Module {
  Block(const DecoderConfig& config, const DecoderConfig::Layer& layer, const Placement& placement);
  void members(const Visitor& visit) override;

  Parameter attention_norm;
  SelfAttention attention;
  Parameter feed_forward_norm;
  /// It has one of these two.
  std::optional<Mixture> mixture;
  std::optional<FeedForward> dense;
};

class Decoder : public AdaptableModel {
 public:
  /// The parameters have no memory yet.
  Decoder(DecoderConfig config, const Placement& placement);
  void members(const Visitor& visit) override;

  [[nodiscard]] const DecoderConfig& config() const override { return config_; }
  /// The logits' scale is already in the hidden states. It takes no mask of valid tokens.
  BackboneOutput hidden_states(const BackboneInput& input, UnitRunner& runner) override;
  std::vector<RouterInfo> routers() override;
  /// Keeps the text's keys and values.
  [[nodiscard]] Continuation start_text() override;

  std::vector<Block> blocks;
  Parameter final_norm;

 private:
  /// What a layer reads beside its weights and its inputs.
  struct Context;

  /// `caches` has one for each layer, or none.
  Variable forward(const BackboneInput& input, UnitRunner& runner, std::span<KeyValueCache> caches);
  [[nodiscard]] UnitRunner::Variables run_layer(const Block& block, const UnitRunner::Variables& inputs,
                                                const Context& context) const;

  DecoderConfig config_;
  Tensor rope_table_;
};

}  // namespace weft::nn
