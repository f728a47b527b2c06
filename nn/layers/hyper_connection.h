// Hyper-connections keep n residual streams, [T,n,D], where a plain residual has one.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "weft/nn/layers/residual.h"
#include "weft/ops/hybrid/hyper_connection.h"

namespace weft::nn {

struct HyperResidualShape {
  using Layer = class HyperResidual;

  int64_t streams = 0;
  int64_t hidden = 0;
  /// Its epsilon is that of the RMS norms too.
  ops::HyperOptions options;
  /// Whether one more connection merges the streams at the end. Otherwise they are averaged.
  bool learns_merge = false;
  Initializer projection_initializer;
  Initializer bias_initializer = all_equal_to(0);
  float initial_gain = 1;
};

/// See ops::HyperParameters.
class HyperConnection : public Module {
 public:
  enum class Use : uint8_t { around, merge };

  HyperConnection(Use use, const HyperResidualShape& shape, const ParameterFactory& factory);
  void members(const Visitor& visit) override;

  /// Merges the streams into the input of `branch`, and mixes its output into them.
  [[nodiscard]] Variable around(const Variable& streams, const Branch& branch) const;
  /// [T,D]
  [[nodiscard]] Variable merge(const Variable& streams) const { return connect(streams).merged; }

  Parameter projection;
  Parameter bias;
  Parameter gains;

 private:
  struct Connection {
    Variable merged;
    Variable post;
    Variable mix;
  };

  [[nodiscard]] Connection connect(const Variable& streams) const;

  ops::HyperOptions options_;
};

/// A hyper-connection and a norm before each sublayer. The state is the streams.
class HyperResidual : public ResidualRule {
 public:
  HyperResidual(const HyperResidualShape& shape, const ParameterFactory& factory);
  void members(const Visitor& visit) override;

  [[nodiscard]] std::unique_ptr<ResidualConnection> connection(
      SublayerKind kind, const ParameterFactory& factory) const override;
  [[nodiscard]] ResidualState start(const Variable& embedded) const override;
  [[nodiscard]] Variable finish(const ResidualState& state) const override;

 private:
  HyperResidualShape shape_;
  std::optional<HyperConnection> merge_;
  Parameter final_norm_;
};

}  // namespace weft::nn
