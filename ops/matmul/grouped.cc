#include "weft/ops/matmul/grouped.h"

#include "weft/dsl/error.h"
#include "weft/jit/launch.h"
#include "weft/jit/tune/tuner.h"
#include "weft/ops/check.h"
#include "weft/ops/matmul/low_rank.h"
#include "weft/ops/matmul/tiling.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

void grouped_gemm(In x, std::optional<In> sources, In w, const std::vector<TermIn>& terms, In list, Out y,
                  DType factors, const GemmConfig& c) {
  for (auto [group, rows, m, n] : group_tiles(list, y.size(1), c.n, c)) {
    const GroupRows left(x, sources, rows);
    const Tile at = left.index(m, c.m);
    Tile acc = zeros({c.m, c.n});
    for (Scalar k : range(0, x.size(1), c.k).pipelined(c.stages)) {
      acc =
          dot(left.load({at, k}, {c.m, c.k}).to(factors), w[group].load({k, n}, {c.k, c.n}).to(factors), acc);
    }
    add_terms(acc, terms, c, group, rows.begin + m, n);
    y.slice(rows).store({m, n}, acc);
  }
}

void grouped_outer(In a, std::optional<In> sources, In b, In by_length, InOut out, bool accumulate,
                   DType factors, const GemmConfig& c) {
  // With the longest sums first, the short ones even out the load at the end.
  for (auto [place, m, n] : stack_tiles(out, c)) {
    const Scalar group = by_length.at({place, 0});
    const Segment rows{by_length.at({place, 1}), by_length.at({place, 2})};
    const GroupRows left(a, sources, rows);
    const In right = b.slice(rows);
    Tile acc = zeros({c.m, c.n});
    for (Scalar k : range(0, right.size(0), c.k).pipelined(c.stages)) {
      const Tile at = left.index(k, c.k);
      acc = dot(left.load({at, m}, {c.k, c.m}).to(factors).transposed(),
                right.load({k, n}, {c.k, c.n}).to(factors), acc);
    }
    deposit(out[group], {m, n}, acc, accumulate);
  }
}

/// The dtype that `dot` is given. Halves go to a GPU's tensor cores, and f32 never does.
DType factor_dtype(const Check& check, const Tensor& operand, GroupedStrategy strategy) {
  const Device device = operand.device();
  if (strategy == GroupedStrategy::tensor_core) {
    if (!is_half(operand.dtype()))
      throw DTypeError(check.message("the operands are f32, and tensor cores need f16 or bf16"));
    if (!device.is_cuda()) throw DeviceError(check.message(device.info().id + " has no tensor cores"));
  }
  return strategy == GroupedStrategy::scalar && device.is_cuda() ? f32 : operand.dtype();
}

}  // namespace

Tensor grouped_matmul(const Tensor& x, const Tensor& w, const RowGroups& groups, const Tensor& sources,
                      GroupedStrategy strategy) {
  return grouped_matmul({x, groups, sources}, w, {}, strategy);
}

Tensor grouped_matmul(const GemmRows& left, const Tensor& w, const LowRankTerms& terms,
                      GroupedStrategy strategy) {
  const auto& [x, groups, sources, scales] = left;
  Check check("grouped_matmul");
  check_grouped_rows(check, "x", left);
  check.tensor("w", w, {groups.count(), x.size(1), Check::kAny}, x.dtype());

  const int64_t rows = groups.rows();
  const DType factors = factor_dtype(check, x, strategy);
  Tensor y = Tensor::empty({rows, w.size(2)}, x.dtype(), x.device());
  tune::run({factors == x.dtype() ? "grouped_matmul" : "grouped_matmul_scalar",
             w.shape(),
             {rows},
             {x, sources, w},
             {y},
             gemm_flops(rows, w.size(2), w.size(1))},
            left.configs(GemmKind::grouped, factors, w.size(2)),
            [&](const GemmConfig& c, const tune::Tensors& to) {
              launch(grouped_gemm, x, sources, w, terms, left.tiles(c), to[0], factors, c);
            });
  return y;
}

void grouped_outer_product(const Tensor& a, const Tensor& b, const RowGroups& groups, const Destination& out,
                           const Tensor& sources, GroupedStrategy strategy) {
  Check check("grouped_outer_product");
  check_grouped_rows(check, "a", {a, groups, sources});
  check.tensor("b", b, {groups.rows(), Check::kAny}, a.dtype());
  if (!out.wanted()) return;
  check.floats("out", out.tensor, {groups.count(), a.size(1), b.size(1)});

  const int64_t rows = groups.rows();
  const DType factors = factor_dtype(check, a, strategy);
  tune::run({factors == a.dtype() ? "grouped_outer_product" : "grouped_outer_product_scalar",
             out.tensor.shape(),
             {rows},
             {a, sources, b},
             {out.tensor},
             gemm_flops(a.size(1), b.size(1), rows)},
            gemm_configs(a.device().info(), {GemmKind::outer_product, factors, a.size(1), b.size(1),
                                             rows / groups.count(), sources.defined()}),
            [&](const GemmConfig& c, const tune::Tensors& to) {
              launch(grouped_outer, a, sources, b, GroupLists::by_length(groups), to[0], out.accumulate,
                     factors, c);
            });
}

}  // namespace weft::ops
