#include "weft/ops/quant/packed_gemm.h"

#include <optional>
#include <vector>

#include "weft/jit/tune/tuner.h"
#include "weft/ops/matmul/tiling.h"
#include "weft/ops/quant/packed_tiles.h"

namespace weft::ops {
namespace {

using namespace dsl;

/// Cuts each 16 rows into `runs` runs, and takes a row from each run in turn.
Tile interleaved_rows(const Tile& matrix, int64_t runs) {
  const Shape shape = matrix.shape();
  return matrix.reshape({shape[0] / 16, runs, 16 / runs, shape[1]}).permuted({0, 2, 1, 3}).reshape(shape);
}

/// Computes yᵀ, so that the decoded weights are the operand that tensor cores take from registers, and a
/// few rows of x are a narrow tile and not a padded one.
void packed_gemm_kernel(In x, std::optional<In> sources, const PackedIn& w, const std::vector<TermIn>& terms,
                        In list, Out y, Pass pass, const GemmConfig& c) {
  // Tensor cores give a thread rows i and i + 8, so pairs are moved there, and moved back in the result.
  const bool reorders = pass == Pass::forward && w.decodes_rows_in_pairs();
  for (const GroupTile tile : group_tiles(list, y.size(1), c.n, c)) {
    const auto& [expert, rows, m, n] = tile;
    const GroupRows right(x, sources, rows);
    const Tile at = right.index(m, c.m);
    Tile acc = zeros({c.n, c.m});
    for (Scalar k : range(0, x.size(1), c.k).pipelined(c.stages)) {
      const Tile tokens = right.load({at, k}, {c.m, c.k});
      const Tile weights = pass == Pass::forward ? w.load({expert, n, k}, {c.n, c.k}, x.dtype())
                                                 : w.load({expert, k, n}, {c.k, c.n}, x.dtype()).transposed();
      acc = dot(reorders ? interleaved_rows(weights, 8) : weights, tokens.transposed(), acc);
    }
    add_terms(acc, terms, c, [&](const TermIn& term, int64_t start, int64_t depth) {
      const Tile factor =
          term.factor[tile.group].load({start, tile.n - term.first}, {depth, c.n}).transposed();
      return Pair{reorders ? interleaved_rows(factor, 8) : factor,
                  term.thin.load({tile.rows.begin + tile.m, start}, {c.m, depth}).transposed()};
    });
    y.slice(rows).store({m, n}, (reorders ? interleaved_rows(acc, 2) : acc.to(y.dtype())).transposed());
  }
}

/// The first is the default. `rows` is a typical expert's count.
std::vector<GemmConfig> packed_configs(const DeviceInfo& device, const PackedWeights& weights, Pass pass,
                                       int64_t rows) {
  if (device.kind != DeviceKind::cuda) return {{.m = rows <= 8 ? 16 : 64, .n = 64, .k = 64}};
  if (!has_tiles(weights) || weights.block < 32) return {{.m = 32, .n = 64, .k = 16, .stages = 0}};
  const auto config = [](int64_t m, int64_t n, int64_t k) -> GemmConfig {
    return {.m = m,
            .n = n,
            .k = k,
            .stages = m == 256 || k == 256 ? 4 : 6,
            .band = 4,
            .schedule = {.warps = static_cast<int>(n / 16), .persistent = true}};
  };
  // Few rows are bound by decoding, and many by the tensor cores, which a tall tile shares the decoding
  // among.
  if (rows <= 8) {
    // FP8's stages take twice the shared memory.
    if (weights.scheme == Scheme::fp8) return {config(16, 128, 64), config(16, 64, 128)};
    // A tile loads best if it is long in the direction in which the codes are packed.
    std::vector configs{config(16, 128, 256), config(16, 256, 128), config(16, 128, 128),
                        config(16, 64, 128)};
    if ((weights.scheme == Scheme::awq) == (pass == Pass::forward)) std::swap(configs[0], configs[1]);
    if (weights.scheme == Scheme::awq && pass == Pass::forward && device.cuda_generation == 90)
      configs.insert(configs.begin(), config(16, 256, 256));
    return configs;
  }
  if (rows <= 48 || device.cuda_generation != 90) return {config(64, 128, 64), config(32, 128, 64)};
  if (rows <= 384) return {config(128, 128, 64), config(64, 128, 64), config(256, 128, 64)};
  return {config(256, 128, 64), config(128, 128, 64)};
}

}  // namespace

void packed_gemm(Pass pass, const GemmRows& left, const PackedWeights& weights, const LowRankTerms& terms,
                 const Tensor& y) {
  const auto& [x, groups, sources, scales] = left;
  const int64_t rows = groups.rows();
  const PackedArgument argument(weights);
  tune::run({scheme_name(weights.scheme) + (pass == Pass::forward ? "_matmul" : "_matmul_backward"),
             {weights.experts(), weights.outputs(), weights.inputs(), weights.block},
             {rows},
             {x, sources, weights.codes, weights.scales},
             {y},
             gemm_flops(rows, weights.outputs(), weights.inputs())},
            packed_configs(x.device().info(), weights, pass, rows / groups.count()),
            [&](const GemmConfig& c, const tune::Tensors& to) {
              launch(packed_gemm_kernel, x, sources, argument, terms, left.tiles(c), to[0], pass, c);
            });
}

}  // namespace weft::ops
