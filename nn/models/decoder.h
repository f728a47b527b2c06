// The decoder-only Mixture-of-Experts language model that every family maps onto.
#pragma once

#include <cstdint>
#include <vector>

#include "weft/nn/functions.h"
#include "weft/nn/models/config.h"
#include "weft/nn/module.h"

namespace weft::nn {

/// Where parameters live, and as what. Activations follow them.
struct Placement {
  Device device;
  DType dtype = f32;
};

struct SelfAttention : Module {
  SelfAttention(const DecoderConfig& config, const Placement& placement);
  void members(const Visitor& visit) override;
  [[nodiscard]] Variable forward(const Variable& x, const Tensor& rope_table,
                                 const ops::PackedLayout& layout) const;

  AttentionOptions options;
  Parameter qkv;  ///< The rows of q, then k, then v: one product gives all three.
  Parameter q_norm;
  Parameter k_norm;
  Parameter output;
};

struct MixtureOfExperts : Module {
  MixtureOfExperts(const DecoderConfig& config, const Placement& placement);
  void members(const Visitor& visit) override;
  [[nodiscard]] Variable forward(const Variable& x, const RouterStatistics& statistics) const;

  ops::RouteOptions options;
  Parameter router;   ///< [E,H]
  Parameter gate_up;  ///< [E,2I,H]
  Parameter down;     ///< [E,H,I]
};

struct Block : Module {
  Block(const DecoderConfig& config, const Placement& placement);
  void members(const Visitor& visit) override;

  Parameter attention_norm;
  SelfAttention attention;
  Parameter experts_norm;
  MixtureOfExperts experts;
};

class Decoder : public Module {
 public:
  /// The parameters hold no values yet: `initialize` or `load_weights` gives them some.
  Decoder(DecoderConfig config, const Placement& placement);
  void members(const Visitor& visit) override;

  /// Draws the weights on the device. Each depends on the seed and on its own name alone.
  void initialize(uint64_t seed);

  /// The final hidden states [T,H] of the documents that `layout` marks out in `ids` (i32 [T]).
  [[nodiscard]] Variable forward(const Tensor& ids, const ops::PackedLayout& layout,
                                 const RouterStatistics& statistics = {});

  [[nodiscard]] const DecoderConfig& config() const { return config_; }
  [[nodiscard]] Device device() const { return embedding.value().device(); }
  [[nodiscard]] DType dtype() const { return embedding.value().dtype(); }

  Parameter embedding;
  std::vector<Block> blocks;
  Parameter final_norm;
  Parameter head;  ///< Tied to `embedding` if the config says so.

 private:
  const Tensor& rope_table(int64_t positions);

  DecoderConfig config_;
  Tensor rope_table_;
};

}  // namespace weft::nn
