#include "weft/ops/quant/packed_matmul.h"

#include <algorithm>

#include "weft/dsl/error.h"
#include "weft/jit/launch.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/matmul/tiling.h"
#include "weft/ops/quant/check_packed.h"
#include "weft/ops/quant/codec.h"
#include "weft/ops/quant/packed_gemm.h"

namespace weft::ops {
namespace {

using namespace dsl;

void add_bias_kernel(In bias, In list, InOut y, const GemmConfig& c) {
  for (auto [expert, rows, m, n] : group_tiles(list, y.size(1), c.n, c)) {
    y.slice(rows).store({m, n}, y.slice(rows).load({m, n}, {c.m, c.n}) + bias[expert].load({n}, {c.n}));
  }
}

/// Each piece is a whole sum, so the result is rounded once.
void decode_and_multiply(Pass pass, const GemmRows& rows, const PackedWeights& weights,
                         const LowRankTerms& terms, const Tensor& y, int64_t tile_rows) {
  const Tensor& x = rows.matrix;
  const bool forward = pass == Pass::forward;
  for (int64_t first = 0; first < y.size(1); first += tile_rows) {
    const int64_t count = std::min(tile_rows, y.size(1) - first);
    const Tensor piece = Tensor::empty(
        {weights.experts(), forward ? count : x.size(1), forward ? x.size(1) : count}, x.dtype(), x.device());
    decode_into(weights, forward ? first : 0, forward ? 0 : first, piece, rows.groups.offsets());
    copy(grouped_matmul(rows, forward ? piece.transposed() : piece, from_column(terms, first)),
         y.slice(1, first, first + count));
  }
}

}  // namespace

Tensor packed_matmul(Pass pass, const GemmRows& rows, const PackedWeights& weights, const LowRankTerms& terms,
                     const Decoding& decoding) {
  const Tensor& x = rows.matrix;
  const bool forward = pass == Pass::forward;
  Check check(forward ? "packed_matmul" : "packed_matmul_backward");
  check_packed(check, "weights", weights);
  check.tensor("the groups' offsets", rows.groups.offsets(), {weights.experts() + 1}, i32);
  check_grouped_rows(check, forward ? "x" : "dy", rows, forward ? weights.inputs() : weights.outputs());
  check.positive("tile_rows", static_cast<double>(decoding.tile_rows));
  if (decoding.path == Decoding::Path::fused && !is_half(x.dtype()))
    throw DTypeError(check.message("the fused path got f32, needs f16 or bf16"));
  Tensor y =
      Tensor::empty({rows.count(), forward ? weights.outputs() : weights.inputs()}, x.dtype(), x.device());
  if (rows.count() == 0) return y;

  if (decoding.path != Decoding::Path::rows && is_half(x.dtype())) {
    packed_gemm(pass, rows, weights, terms, y);
  } else {
    decode_and_multiply(pass, rows, weights, terms, y, decoding.tile_rows);
  }
  if (forward && weights.bias.defined()) {
    const GemmConfig c{.m = 16, .n = 128};
    launch(add_bias_kernel, weights.bias, rows.tiles(c), y, c);
  }
  return y;
}

Tensor packed_matmul(const Tensor& x, const PackedWeights& weights, const RowGroups& groups,
                     const Tensor& sources, const Decoding& decoding) {
  return packed_matmul(Pass::forward, {x, groups, sources}, weights, {}, decoding);
}

Tensor packed_matmul_backward(const Tensor& dy, const PackedWeights& weights, const RowGroups& groups,
                              const Tensor& sources, const Decoding& decoding) {
  return packed_matmul(Pass::backward, {dy, groups, sources}, weights, {}, decoding);
}

}  // namespace weft::ops
