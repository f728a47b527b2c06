// Manifold-constrained hyper-connections (mHC): from a token's streams, a branch's input and the weights with
// which `mix_streams` takes its output.
#pragma once

#include "weft/ops/destination.h"
#include "weft/ops/hybrid/sinkhorn.h"
#include "weft/ops/hybrid/streams.h"

namespace weft::ops {

/// The logits are gain · (projection · rms(the flattened streams)) + bias, in three parts: n that weigh the
/// streams into the branch, n for `post`, and n×n for `mix`. With the first part alone, the streams only
/// merge.
struct HyperParameters {
  Tensor projection;  ///< [2n+n², nD] or [n, nD], of the streams' dtype.
  Tensor bias;        ///< Float, one for each row of the projection.
  Tensor gains;       ///< Float, one for each part.
};

struct HyperOptions {
  float norm_epsilon = 1e-6F;
  /// Its epsilon is also added to the first part's sigmoids.
  Sinkhorn sinkhorn;
  /// Whether the third part is read column by column.
  bool transposed = false;

  bool operator==(const HyperOptions&) const = default;
};

struct HyperConnection {
  Tensor merged;          ///< [T,D]
  StreamWeights weights;  ///< Absent if the streams only merge.
  Tensor projected;       ///< f32 [T,rows], before the norm: for backward.
};

HyperConnection hyper_connect(const Tensor& streams, const HyperParameters& parameters,
                              const HyperOptions& options);

struct HyperDestinations {
  Destination streams;
  Destination projection;
  Destination bias;
  Destination gains;
};

/// `dweights` is absent if the streams only merge.
void hyper_connect_backward(const Tensor& dmerged, const StreamWeights& dweights, const Tensor& streams,
                            const HyperParameters& parameters, const Tensor& projected,
                            const HyperOptions& options, const HyperDestinations& to);

}  // namespace weft::ops
