// The n residual streams of hyper-connections, float [T,n,D], and how a branch's output joins them.
#pragma once

#include <cstdint>

#include "weft/dsl/kernel.h"
#include "weft/ops/check.h"

namespace weft::ops {

constexpr int64_t kMaxStreams = 8;

struct StreamWeights {
  Tensor post;  ///< f32 [T,n]
  Tensor mix;   ///< f32 [T,n,n]
};

/// out[t,i] = Σ_j mix[t,i,j] · streams[t,j] + post[t,i] · branch[t]
Tensor mix_streams(const Tensor& streams, const Tensor& branch, const StreamWeights& weights);

struct MixGradients {
  Tensor streams;
  Tensor branch;
  StreamWeights weights;
};

MixGradients mix_streams_backward(const Tensor& dout, const Tensor& streams, const Tensor& branch,
                                  const StreamWeights& weights);

/// What the kernels on streams take at a time. On a GPU that is one warp's work, so that sums over channels
/// and Sinkhorn's iterations need no barrier.
struct StreamTile {
  int64_t streams = 0;
  int64_t tokens = 0;
  int64_t columns = 0;

  [[nodiscard]] Shape shape() const { return {tokens, columns}; }
  /// In a kernel: that tile of each stream.
  [[nodiscard]] dsl::Tiles load(const dsl::In& x, const dsl::Scalar& token, const dsl::Scalar& column) const;
  bool operator==(const StreamTile&) const = default;
};

/// Checks the streams too.
StreamTile stream_tile(Check& check, const Tensor& streams);

}  // namespace weft::ops
