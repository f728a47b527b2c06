// Layer normalization with its backward pass: from two kernels to a differentiable operator.
//
// The gradients of the weight and the bias are sums over all rows. Each instance writes the sum of its own
// rows, and a second step adds those in a fixed order. Unlike atomics, that gives the same bits in every run.
#include <cmath>
#include <cstdio>

#include "common.h"
#include "weft/nn/autograd/check_gradients.h"
#include "weft/nn/autograd/differentiable.h"
#include "weft/ops/elementwise/sum.h"

using namespace weft;
using namespace weft::dsl;

constexpr int64_t kRows = 4;
constexpr float kEpsilon = 1e-5F;

struct Normalized {
  Tile values;
  Tile inverse_deviation;
};

// Plain functions are inlined, so both kernels share this one.
Normalized normalize(In x, Scalar row, int64_t width) {
  const Tile values = x.load({row, 0}, {kRows, width});
  const Tile centered = where(x.inside({row, 0}, {kRows, width}), values - sum(values, 1) / x.size(1), 0.0F);
  const Tile inverse_deviation = rsqrt(sum(centered * centered, 1) / x.size(1) + kEpsilon);
  return {centered * inverse_deviation, inverse_deviation};
}

void forward_kernel(In x, In weight, In bias, Out y, int64_t width) {
  for (Scalar row : tiles(x.size(0), kRows)) {
    y.store({row, 0}, normalize(x, row, width).values * weight.load({0}, {width}) + bias.load({0}, {width}));
  }
}

void backward_kernel(In dy, In x, In weight, Out dx, Out dweights, Out dbiases, int64_t width) {
  for (Scalar row : tiles(x.size(0), kRows)) {
    const auto [normal, inverse_deviation] = normalize(x, row, width);
    const Tile dout = dy.load({row, 0}, {kRows, width});
    const Tile dnormal = dout * weight.load({0}, {width});
    const Tile correction = (sum(dnormal, 1) + normal * sum(dnormal * normal, 1)) / x.size(1);
    dx.store({row, 0}, (dnormal - correction) * inverse_deviation);
    dweights.store({row / kRows, 0}, sum(dout * normal, 0));
    dbiases.store({row / kRows, 0}, sum(dout, 0));
  }
}

Tensor forward(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  Tensor y = Tensor::empty_like(x);
  launch(forward_kernel, x, weight, bias, y, next_power_of_two(x.size(1)));
  return y;
}

std::vector<Tensor> backward(const Tensor& dy, const Tensor& x, const Tensor& weight,
                             const Tensor& /*bias*/) {
  const Tensor dx = Tensor::empty_like(x);
  const Tensor parts = Tensor::empty({ceil_div(x.size(0), kRows), 2, x.size(1)}, f32, x.device());
  launch(backward_kernel, dy, x, weight, dx, parts.select(1, 0), parts.select(1, 1),
         next_power_of_two(x.size(1)));
  const Tensor sums = Tensor::empty({2, x.size(1)}, f32, x.device());
  ops::sum_leading(parts, {sums});
  return {dx, sums.select(0, 0), sums.select(0, 1)};
}

int main() {
  // The row 1, 2, 6 has mean 3 and variance 14/3.
  const float deviation = std::sqrt(14.0F / 3 + kEpsilon);
  check_close("layer_norm",
              forward(tensor_of({1, 2, 6}, {1, 3}), tensor_of({1, 2, 3}, {3}), tensor_of({0, 0, 5}, {3})),
              tensor_of({-2 / deviation, -2 / deviation, 9 / deviation + 5}, {1, 3}));

  // A function of Variables, which any model can call under a tape.
  const auto layer_norm = nn::differentiable(forward, backward);

  const Tensor x = randn({37, 100});
  const Tensor weight = randn({100});
  const Tensor bias = randn({100});
  nn::check_gradients(layer_norm, {x, weight, bias});
  check_against_interpreter(backward, {randn(x.shape()), x, weight, bias});
  if (x.device().is_cuda()) {
    const Tensor large = large_randn({1 << 18, 100});
    check_repeatable("layer_norm",
                     [&] { return backward(forward(large, weight, bias), large, weight, bias); });
  }
  std::printf("layer_norm and its gradients are right on %s\n", x.device().info().id.c_str());
}
