// Hyper-connections keep n residual streams, [T,n,D], where a plain residual has one.
#pragma once

#include <cstdint>
#include <functional>

#include "weft/nn/module.h"
#include "weft/nn/placement.h"
#include "weft/ops/hybrid/hyper_connection.h"

namespace weft::nn {

/// n copies of x [T,D].
Variable spread_streams(const Variable& x, int64_t n);
Variable mean_of_streams(const Variable& streams);

/// See ops::HyperParameters.
class HyperConnection : public Module {
 public:
  enum class Use : uint8_t { around, merge };

  HyperConnection(Use use, int64_t streams, int64_t hidden, const ops::HyperOptions& options,
                  const Placement& placement);
  void members(const Visitor& visit) override;

  /// Merges the streams into the input of `branch`, and mixes its output into them.
  [[nodiscard]] Variable around(const Variable& streams,
                                const std::function<Variable(const Variable&)>& branch) const;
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

}  // namespace weft::nn
