// Dense and grouped GEMMs on block-scaled FP8. The casts are not timed, and experts have even loads.
#include <cmath>
#include <string>
#include <tuple>
#include <vector>

#include "weft/bench/gpu_timing.h"
#include "weft/bench/moe_shapes.h"
#include "weft/ops/fp8/gemm.h"

namespace weft::bench {
namespace {

/// Fails the benchmark unless a few results are the sums of their codes' products, times the scales.
void check_fp8_gemm(benchmark::State& state, const ops::Fp8Rows& x, const ops::Fp8Weights& w,
                    const Tensor& y) {
  for (const double place : {0.0, 0.37, 0.71, 0.9999}) {
    const auto row = static_cast<int64_t>(place * static_cast<double>(y.size(0)));
    const auto column = static_cast<int64_t>(place * static_cast<double>(y.size(1)));
    const int64_t expert = row * w.codes.size(0) / y.size(0);
    const std::vector<float> left = x.codes.select(0, row).to_floats();
    const std::vector<float> left_scales = x.scales.select(0, row).to_floats();
    const std::vector<float> right = w.codes.select(0, expert).select(0, column).to_floats();
    const std::vector<float> right_scales =
        w.scales.select(0, expert).select(0, column / ops::kFp8Block).to_floats();
    double expected = 0;
    for (size_t k = 0; k < left.size(); ++k)
      expected +=
          double{left[k]} * right[k] * left_scales[k / ops::kFp8Block] * right_scales[k / ops::kFp8Block];
    // The tensor cores' short accumulator costs under 1% of a typical result, which is √K.
    const double error = y.select(0, row).select(0, column).to_floats()[0] - expected;
    if (!(std::abs(error) <= (std::abs(expected) + std::sqrt(left.size())) / 100))
      state.SkipWithError("wrong result");
  }
}

void fp8_gemm(benchmark::State& state, int64_t experts, int64_t rows, int64_t n, int64_t k) {
  const auto device = gpu_or_skip(state);
  if (!device) return;
  const ops::Fp8Rows x = ops::quantize_fp8_rows(random_tensor({rows, k}, bf16, *device));
  const ops::Fp8Weights w = ops::quantize_fp8_weights(random_tensor({experts, n, k}, bf16, *device));
  std::vector<int64_t> offsets;
  for (int64_t e = 0; e <= experts; ++e) offsets.push_back(e * rows / experts);
  const ops::RowGroups groups(Tensor::from_integers(offsets, {experts + 1}, i32, *device), rows);
  Tensor y;
  const double seconds = time_on_gpu(state, *device, [&] {
    y = experts == 1 ? ops::fp8_matmul(x, w, bf16) : ops::fp8_grouped_matmul(x, w, groups, bf16);
  });
  report_flops(state, 2.0 * static_cast<double>(rows * n * k), seconds);
  check_fp8_gemm(state, x, w, y);
}

[[maybe_unused]] const bool kFp8Registered = [] {
  for (const auto& [m, n, k] : {std::tuple(4096, 4096, 4096), {16384, 2048, 1024}, {16384, 5120, 2048}}) {
    const std::string name =
        "gpu_fp8_gemm/" + std::to_string(m) + "x" + std::to_string(n) + "x" + std::to_string(k);
    benchmark::RegisterBenchmark(name.c_str(), fp8_gemm, 1, m, n, k)->Apply(timed_once);
  }
  for (const MoeShape& s : moe_shapes()) {
    for (const auto& [form, n, k] : {std::tuple("up", 2 * s.inner, s.hidden),
                                     {"down", s.hidden, s.inner},
                                     {"down_backward", s.inner, s.hidden},
                                     {"up_backward", s.hidden, 2 * s.inner}}) {
      benchmark::RegisterBenchmark(("gpu_fp8_grouped/" + s.name + "/" + form).c_str(), fp8_gemm, s.experts,
                                   s.rows(), n, k)
          ->Apply(timed_once);
    }
  }
  return true;
}();

}  // namespace
}  // namespace weft::bench
