#include "weft/ops/matmul/matmul.h"

#include <algorithm>

#include "weft/jit/launch.h"
#include "weft/jit/tune/tuner.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/ops/matmul/low_rank.h"
#include "weft/ops/matmul/tiling.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

/// Matrix s of `parts` gets the product over the s-th range of `steps` tiles along K.
void gemm(In a, In b, const std::vector<TermIn>& terms, InOut parts, Scalar steps, bool accumulate,
          const GemmConfig& c) {
  for (auto [part, m, n] : stack_tiles(parts, c)) {
    const Scalar first = part * steps * c.k;
    Tile acc = zeros({c.m, c.n});
    for (Scalar k : range(first, minimum(first + steps * c.k, a.size(1)), c.k).pipelined(c.stages)) {
      acc = dot(a.load({m, k}, {c.m, c.k}), b.load({k, n}, {c.k, c.n}), acc);
    }
    // The factors have one group, so only the first part adds them.
    add_terms(acc, terms, c, part, m, n);
    deposit(parts[part], {m, n}, acc, accumulate);
  }
}

/// Into how many ranges to cut K, so that a small result with a long sum still fills the device.
int64_t split_count(const DeviceInfo& device, int64_t tiles, int64_t steps) {
  constexpr int64_t kFewestSteps = 8;
  return std::max<int64_t>(1,
                           std::min(device.processors / std::max<int64_t>(tiles, 1), steps / kFewestSteps));
}

void multiply(const Tensor& a, const Tensor& b, const LowRankTerms& terms, const Destination& out,
              const GemmConfig& c) {
  const int64_t steps = ceil_div(a.size(1), c.k);
  const int64_t splits =
      split_count(a.device().info(), ceil_div(a.size(0), c.m) * ceil_div(b.size(1), c.n), steps);
  if (splits == 1) return launch(gemm, a, b, terms, out.tensor.unsqueeze(0), steps, out.accumulate, c);

  const Tensor parts = Tensor::empty({splits, a.size(0), b.size(1)}, f32, a.device());
  launch(gemm, a, b, terms, parts, ceil_div(steps, splits), false, c);
  sum_leading(parts, out);
}

Check check_operands(const Tensor& a, const Tensor& b) {
  Check check("matmul");
  check.floats("a", a, {Check::kAny, Check::kAny});
  check.tensor("b", b, {a.size(1), Check::kAny}, a.dtype());
  return check;
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
  check_operands(a, b);
  Tensor out = Tensor::empty({a.size(0), b.size(1)}, a.dtype(), a.device());
  matmul_into(a, b, {out});
  return out;
}

void matmul_into(const Tensor& a, const Tensor& b, const Destination& out) { matmul_into(a, b, {}, out); }

void matmul_into(const Tensor& a, const Tensor& b, const LowRankTerms& terms, const Destination& out) {
  Check check = check_operands(a, b);
  if (!out.wanted()) return;
  const int64_t m = a.size(0);
  const int64_t n = b.size(1);
  check.floats("out", out.tensor, {m, n});

  const int64_t k = a.size(1);
  tune::run(
      {out.accumulate ? "matmul_add" : "matmul", {n}, {m, k}, {a, b}, {out.tensor}, gemm_flops(m, n, k)},
      gemm_configs(a.device().info(),
                   {GemmKind::dense, a.dtype(), m, n, k, /*gathers=*/false, b.strides()[0] == 1}),
      [&](const GemmConfig& c, const tune::Tensors& to) {
        multiply(a, b, terms, {to[0], out.accumulate}, c);
      });
}

}  // namespace weft::ops
