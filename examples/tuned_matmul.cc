// A tuned matrix product with an epilogue: a configuration, a pipelined loop, and the autotuner.
//
// The bias and the ReLU are applied while the result is still in registers. The best tile depends on the
// device and the sizes, so the operator lists several and the tuner picks one.
#include <algorithm>
#include <cstdio>
#include <string>

#include "common.h"
#include "weft/jit/tune/tuner.h"

using namespace weft;
using namespace weft::dsl;

struct Config {
  int64_t m;
  int64_t n;
  int warps;
  bool operator==(const Config&) const = default;
};

// The tuner stores the winner as this text.
std::string to_string(const Config& c) {
  return std::to_string(c.m) + "x" + std::to_string(c.n) + " warps=" + std::to_string(c.warps);
}

void linear_relu_kernel(In x, In w, In bias, Out y, const Config& c) {
  for (auto [m, n] :
       tiles(y.size(0), c.m, y.size(1), c.n).scheduled({.warps = c.warps, .persistent = true})) {
    Tile acc = zeros({c.m, c.n});
    for (Scalar k : range(0, x.size(1), 64).pipelined(4)) {
      acc = dot(x.load({m, k}, {c.m, 64}), w.load({n, k}, {c.n, 64}).transposed(), acc);
    }
    y.store({m, n}, maximum(acc + bias.load({n}, {c.n}), 0));
  }
}

Tensor linear_relu(const Tensor& x, const Tensor& w, const Tensor& bias) {
  Tensor y = Tensor::empty({x.size(0), w.size(0)}, x.dtype(), x.device());
  // Calls whose row counts round up to one power of two share a winner.
  tune::run(
      {.name = "linear_relu",
       .sizes = w.shape(),
       .counts = {x.size(0)},
       .inputs = {x, w, bias},
       .outputs = {y}},
      std::vector<Config>{{64, 64, 4}, {128, 64, 8}, {128, 128, 8}, {128, 256, 8}},
      [&](const Config& c, const tune::Tensors& to) { launch(linear_relu_kernel, x, w, bias, to[0], c); });
  return y;
}

int main() {
  constexpr int64_t kRows = 300;
  constexpr int64_t kIn = 200;
  constexpr int64_t kOut = 136;
  const Tensor x = randn({kRows, kIn}, bf16);
  const Tensor w = randn({kOut, kIn}, bf16);
  const Tensor bias = randn({kOut});

  const std::vector<float> xs = x.to_floats();
  const std::vector<float> ws = w.to_floats();
  const std::vector<float> biases = bias.to_floats();
  std::vector<float> expected;
  for (int64_t i = 0; i < kRows * kOut; ++i) {
    float total = biases[i % kOut];
    for (int64_t k = 0; k < kIn; ++k) total += xs[i / kOut * kIn + k] * ws[i % kOut * kIn + k];
    expected.push_back(std::max(total, 0.0F));
  }

  // Only the first run of this program reports: later ones find the winner in the cache.
  const tune::Scope scope({.mode = tune::Mode::explore, .on_report = [](const tune::Report& report) {
                             for (const tune::Trial& trial : report.trials) {
                               std::printf("%-16s %6.1f us\n", trial.configuration.c_str(),
                                           trial.seconds * 1e6);
                             }
                           }});
  check_close("linear_relu", linear_relu(x, w, bias), tensor_of(expected, {kRows, kOut}, bf16));
  if (x.device().is_cuda()) {
    const Tensor large = large_randn({1 << 18, kIn}, bf16);
    check_repeatable("linear_relu", [&] { return std::vector{linear_relu(large, w, bias)}; });
  }
  std::printf("linear_relu is right on %s\n", x.device().info().id.c_str());
}
