// A decoder layer has two sublayers: a token mixer, such as attention, and a feed-forward. Both take and give
// activations [T,H], so they have one interface. Each kind comes with a `...Shape` that describes it, and
// whose `Layer` names the class to build.
#pragma once

#include <any>
#include <cstdint>
#include <optional>

#include "weft/nn/backbone.h"
#include "weft/nn/layers/parameter_spec.h"
#include "weft/nn/layers/rope.h"
#include "weft/ops/attention/decode.h"

namespace weft::nn {

/// What one run of a layer reads beside its weights and its input, and what it gives beside its output.
struct LayerContext {
  /// The RoPE table for all positions so far, or an absent one if `rope` has no frequencies.
  [[nodiscard]] Tensor rope_table(const RopeConfig& rope) const {
    return rope_tables->covering(rope, cached_tokens + input.layout.longest(), input.ids.device());
  }

  /// Its router statistics are those of this layer.
  BackboneInput input;
  RopeTables* rope_tables = nullptr;
  /// In generation, whatever the token mixer keeps of the `cached_tokens` before the input. Null otherwise.
  std::any* cache = nullptr;
  int64_t cached_tokens = 0;
  /// The cache has a slot for each of several texts only if all mixers `generates_batches`. Each document of
  /// the input then continues one of them, and `cached_tokens` is the most that any has.
  int64_t slots = 1;
  ops::CachePlaces places;
  /// f32 [documents]. A token mixer that has an indexer sets it, if the input asks for that.
  Variable indexer_loss;
};

class Sublayer : public Module {
 public:
  virtual Variable forward(const Variable& x, LayerContext& context) const = 0;
  /// Visits this sublayer under the name that it has in its layer.
  virtual void visit_in_layer(const Visitor& visit) = 0;

  virtual std::optional<RouterInfo> router_info() { return std::nullopt; }
  /// For a token mixer: whether it honors `BackboneInput::valid`.
  [[nodiscard]] virtual bool takes_mask() const { return false; }
  /// For a token mixer: whether its generation cache honors `LayerContext::places`.
  [[nodiscard]] virtual bool generates_batches() const { return false; }

 protected:
  /// The generation cache, which starts empty, or null outside generation. Its copies share no memory.
  template <class Cache>
  static Cache* cache_in(const LayerContext& context) {
    if (context.cache != nullptr && !context.cache->has_value()) context.cache->emplace<Cache>();
    return std::any_cast<Cache>(context.cache);
  }
};

}  // namespace weft::nn
