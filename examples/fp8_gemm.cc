// A block-scaled FP8 GEMM: 8-bit floats, a kernel that quantizes, and scales between the `dot`s.
//
// e4m3 has 3 bits of mantissa and ends at 448, so values are stored as a code times a scale. As in
// DeepSeek-V3, activations have a scale for each 1×128 block and weights for each 128×128 block. The scales
// change along K, so each block's product is scaled before it joins the sum.
#include <cstdio>

#include "common.h"

using namespace weft;
using namespace weft::dsl;

constexpr int64_t kBlock = 128;

struct Quantized {
  Tensor codes;
  Tensor scales;
};

void quantize_kernel(In x, Out codes, Out scales, int64_t block_rows) {
  for (auto [m, k] : tiles(x.size(0), block_rows, x.size(1), kBlock).warps(block_rows > 1 ? 8 : 1)) {
    const Tile block = x.load({m, k}, {block_rows, kBlock});
    // A block of zeros needs a scale too.
    const Scalar scale = maximum(max(abs(block)), 1e-12F) / 448;
    codes.store({m, k}, block / scale);
    scales.store_at({m / block_rows, k / kBlock}, scale);
  }
}

Quantized quantize(const Tensor& x, int64_t block_rows) {
  // The GEMM reads a column of scales at a time, so columns are contiguous.
  const Shape columns = {ceil_div(x.size(1), kBlock), ceil_div(x.size(0), block_rows)};
  Quantized result{Tensor::empty(x.shape(), e4m3, x.device()),
                   Tensor::empty(columns, f32, x.device()).transposed()};
  launch(quantize_kernel, x, result.codes, result.scales, block_rows);
  return result;
}

// y = x·wᵀ. Hopper's 8-bit tensor cores need both operands to be contiguous along K.
void fp8_gemm_kernel(In x, In x_scales, In w, In w_scales, Out y) {
  for (auto [m, n] : tiles(y.size(0), 128, y.size(1), kBlock).scheduled({.warps = 8, .persistent = true})) {
    Tile acc = zeros({128, kBlock});
    for (Scalar k : range(0, x.size(1), kBlock).pipelined(4)) {
      const Tile scales =
          x_scales.select(1, k / kBlock).load({m}, {128}) * w_scales.at({n / kBlock, k / kBlock});
      // The tensor cores keep only about 14 bits of an FP8 sum. This addition has all of f32's.
      acc +=
          dot(x.load({m, k}, {128, kBlock}), w.load({n, k}, {kBlock, kBlock}).transposed()) * scales.column();
    }
    y.store({m, n}, acc);
  }
}

Tensor fp8_gemm(const Quantized& x, const Quantized& w) {
  Tensor y = Tensor::empty({x.codes.size(0), w.codes.size(0)}, bf16, x.codes.device());
  launch(fp8_gemm_kernel, x.codes, x.scales, w.codes, w.scales, y);
  return y;
}

/// The values that the codes stand for, on the host.
std::vector<float> dequantize(const Quantized& x, int64_t block_rows) {
  const int64_t width = x.codes.size(1);
  const std::vector<float> scales = x.scales.to_floats();
  std::vector<float> values = x.codes.to_floats();
  for (int64_t i = 0; i < std::ssize(values); ++i)
    values[i] *= scales[i / width / block_rows * x.scales.size(1) + i % width / kBlock];
  return values;
}

int main() {
  constexpr int64_t kRows = 200;
  constexpr int64_t kIn = 400;
  constexpr int64_t kOut = 136;
  const Tensor activations = randn({kRows, kIn}, bf16);
  const Quantized x = quantize(activations, 1);
  const Quantized w = quantize(randn({kOut, kIn}, bf16), kBlock);
  const std::vector<float> xs = dequantize(x, 1);
  const std::vector<float> ws = dequantize(w, kBlock);
  // Rounding to e4m3 changes a value by up to a sixteenth.
  check_close("quantize", tensor_of(xs, activations.shape()), activations, 1.0 / 16);

  std::vector<float> expected(kRows * kOut);
  for (int64_t i = 0; i < kRows * kOut; ++i) {
    for (int64_t k = 0; k < kIn; ++k) expected[i] += xs[i / kOut * kIn + k] * ws[i % kOut * kIn + k];
  }
  check_close("fp8_gemm", fp8_gemm(x, w), tensor_of(expected, {kRows, kOut}, bf16));
  if (best_device().is_cuda()) {
    const Quantized large = quantize(large_randn({1 << 18, kIn}, bf16), 1);
    check_repeatable("fp8_gemm", [&] { return std::vector{fp8_gemm(large, w)}; });
  }
  std::printf("fp8_gemm is right on %s\n", best_device().info().id.c_str());
}
