// What a language model offers so that sharding, activation checkpointing and the losses are written once for
// all models.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "weft/nn/functions.h"
#include "weft/nn/module.h"

namespace weft::nn {

/// An FSDP unit: parameters that are needed together, and so are all-gathered together if they are sharded.
struct Unit {
  enum class Kind : uint8_t { embedding, layer, final_norm, head };

  /// Each member is a Module or a Parameter, and outlives the unit.
  template <class... Members>
  explicit Unit(Kind kind, Members&... held)
      : kind(kind), members([&held...](const Visitor& visit) { (visit("", held), ...); }) {}

  Kind kind;
  std::function<void(const Visitor&)> members;
};

/// Runs a model's units. This one only calls them; others gather weights or recompute activations.
class UnitRunner {
 public:
  using Variables = std::vector<Variable>;
  using Body = std::function<Variables(const Variables& inputs)>;

  virtual ~UnitRunner() = default;

  /// `body` reads no parameter but the unit's and no tracked variable but `inputs`, of which some may be
  /// absent. A layer's body may be called again during backward, so it captures no local by reference.
  virtual Variables run(const Unit& /*unit*/, const Variables& inputs, const Body& body) {
    return body(inputs);
  }
};

/// T tokens, which may be none.
struct BackboneInput {
  Tensor ids;  ///< i32 [T]
  /// The sequences of a padded batch are documents of one length.
  ops::PackedLayout layout;
  /// boolean [T]: false hides a token from the model. Absent if all are real.
  Tensor valid;
  bool indexer_warmup = false;
  bool wants_indexer_loss = false;
  RouterStatistics routers;
};

struct BackboneOutput {
  Variable hidden;  ///< [T,H], after the final norm.
  /// f32 [documents], or absent if it was not wanted or the model has none.
  Variable indexer_loss;
};

struct RouterInfo {
  int64_t experts = 0;
  /// A buffer, f32 [experts], or null.
  Parameter* selection_bias = nullptr;
};

class Backbone : public Module {
 public:
  /// Uses parameters only inside `runner.run`, and runs the same units in the same order whatever the input.
  virtual BackboneOutput hidden_states(const BackboneInput& input, UnitRunner& runner) = 0;

  /// The model's routers, in the order of `RouterStatistics::of_router`.
  virtual std::vector<RouterInfo> routers() { return {}; }
  /// The weight that the model's config gives its load-balancing loss.
  [[nodiscard]] virtual double balance_weight() const { return 0; }
  [[nodiscard]] virtual bool has_indexer_loss() const { return false; }
  /// Whether its embedding and head can be divided by tensor parallelism, as only Weft's own can.
  [[nodiscard]] virtual bool has_parallel_head() const { return false; }
  /// Whether every pass takes the same steps and gives gradients to the same parameters, whatever its tokens
  /// are, and even with none. Ranks then need not compare their tapes.
  [[nodiscard]] virtual bool has_static_graph() const { return false; }

  /// [V,H]. It may be tied to the embedding.
  virtual Parameter& head_weight() = 0;

  /// A head that is more than one matmul, as with an adapter or a scale, overrides these four. The last three
  /// are called inside that unit.
  virtual Unit head_unit() { return Unit(Unit::Kind::head, head_weight()); }
  virtual Variable logits(const Variable& hidden) { return linear(hidden, head_weight()); }
  /// As `nn::cross_entropy`.
  virtual Tensor head_cross_entropy(const Variable& hidden, const Tensor& labels, const Tensor& scale,
                                    const ops::CrossEntropyOptions& options) {
    return cross_entropy(hidden, head_weight(), labels, scale, options);
  }
  /// As `nn::token_log_probs`.
  virtual Variable head_log_probs(const Variable& hidden, const Tensor& targets) {
    return token_log_probs(hidden, head_weight(), targets);
  }
};

}  // namespace weft::nn
