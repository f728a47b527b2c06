// A residual rule says where a decoder's norms and sums go: what state passes from layer to layer, and how
// each sublayer reads it and adds to it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "weft/nn/backbone.h"
#include "weft/nn/layers/parameter_spec.h"

namespace weft::nn {

using ResidualState = UnitRunner::Variables;
using Branch = std::function<Variable(const Variable&)>;

/// A rule's parameters around one sublayer.
class ResidualConnection {
 public:
  virtual ~ResidualConnection() = default;

  /// Their names start with `prefix`.
  virtual void members(const Visitor& visit, const std::string& prefix) = 0;
  [[nodiscard]] virtual ResidualState around(const ResidualState& state, const Branch& branch) const = 0;
};

enum class SublayerKind : uint8_t { mixer, feed_forward };

/// Its own members are those that `finish` reads.
class ResidualRule : public Module {
 public:
  [[nodiscard]] virtual std::unique_ptr<ResidualConnection> connection(
      SublayerKind kind, const ParameterFactory& factory) const = 0;
  [[nodiscard]] virtual ResidualState start(const Variable& embedded) const = 0;
  /// The hidden states [T,H], after the final norm.
  [[nodiscard]] virtual Variable finish(const ResidualState& state) const = 0;
};

struct PreNormShape {
  using Layer = class PreNorm;

  int64_t hidden = 0;
  float norm_epsilon = 0;
  /// The factor on each sublayer's output.
  float branch_scale = 1;
  NormWeight norm_weight = NormWeight::plain;
};

/// x + sublayer(norm(x)). The state is the last sublayer's output and the residual, apart, since the next
/// norm's kernel adds them.
class PreNorm : public ResidualRule {
 public:
  PreNorm(const PreNormShape& shape, const ParameterFactory& factory)
      : shape_(shape), final_norm_(factory.norm(shape.hidden, shape.norm_weight)) {}
  void members(const Visitor& visit) override { visit("final_norm", final_norm_); }

  [[nodiscard]] std::unique_ptr<ResidualConnection> connection(
      SublayerKind kind, const ParameterFactory& factory) const override;
  [[nodiscard]] ResidualState start(const Variable& embedded) const override { return {embedded, {}}; }
  [[nodiscard]] Variable finish(const ResidualState& state) const override;

 private:
  PreNormShape shape_;
  Parameter final_norm_;
};

struct SandwichShape {
  using Layer = class Sandwich;

  int64_t hidden = 0;
  float norm_epsilon = 0;
  /// If the feed-forward normalizes its own input, it gets the residual stream as it is.
  bool normalizes_feed_forward_input = true;
};

/// Gemma's x + norm(sublayer(norm(x))). Each layer ends by multiplying the stream by a stored constant.
class Sandwich : public PreNorm {
 public:
  Sandwich(const SandwichShape& shape, const ParameterFactory& factory)
      : PreNorm({shape.hidden, shape.norm_epsilon}, factory), sandwich_(shape) {}

  [[nodiscard]] std::unique_ptr<ResidualConnection> connection(
      SublayerKind kind, const ParameterFactory& factory) const override;

 private:
  SandwichShape sandwich_;
};

}  // namespace weft::nn
