// The samples of the README, of language.md and of tuning.md.
#include <fstream>
#include <iostream>

#include "weft/dsl/gradient.h"
#include "weft/jit/audit.h"
#include "weft/jit/launch.h"
#include "weft/jit/offline.h"
#include "weft/jit/runtime/profile.h"

using namespace weft;
using namespace weft::dsl;

void matmul_relu(In a, In b, Out c) {
  for (auto [m, n] : tiles(c.size(0), 128, c.size(1), 128)) {
    Tile acc = zeros({128, 128});
    for (Scalar k : range(0, a.size(1), 64).pipelined(3)) {
      acc = dot(a.load({m, k}, {128, 64}), b.load({k, n}, {64, 128}), acc);
    }
    c.store({m, n}, maximum(acc, 0.0F).to(c.dtype()));
  }
}

void multiply(const Tensor& a, const Tensor& b, const Tensor& c) {
  launch(matmul_relu, a, b, c);  // Any sizes and strides. Compiled at first use, then cached.
}

void compile_offline() {
  const Device gpu = offline_device({.target = "sm_90a", .name = "NVIDIA H100 80GB HBM3", .processors = 132});
  multiply(Tensor::empty({4096, 4096}, bf16, gpu), Tensor::empty({4096, 4096}, bf16, gpu),
           Tensor::empty({4096, 4096}, bf16, gpu));
  for (const KernelReport& kernel : kernel_reports(gpu)) {
    std::cout << kernel.name << ": " << to_string(kernel.resources) << '\n';
    for (const Remark& remark : kernel.remarks) std::cout << to_string(remark) << '\n';
  }
  std::ofstream("matmul.kernels", std::ios::binary) << export_kernels(gpu);
}

void softmax(In x, Out y, int64_t width) {
  for (Scalar row : grid(x.size(0))) {
    const Tile values = x.load({row, 0}, {1, width}, -kInfinity);
    const Tile e = exp(values - max(values, 1));
    y.store({row, 0}, e / sum(e, 1));
  }
}

void add_each(List<In> xs, List<InOut> ys) {
  for (auto [i, first] : tiles(xs, 1024)) {
    ys[i].store({first}, ys[i].load({first}, {1024}) + xs[i].load({first}, {1024}));
  }
}

void launch_and_profile(const Tensor& x, const Tensor& y) {
  launch(softmax, x, y, next_power_of_two(x.size(1)));

  const Profile profile;
  launch(softmax, x, y, 1024);
  std::cout << profile.table();
}

void gemm(In a, In b, Out c) {
  for (auto [m, n] : tiles(c.size(0), 128, c.size(1), 128).warps(8)) {
    Tile acc = zeros({128, 128});
    for (Scalar k : range(0, a.size(1), 64).pipelined(4)) {
      acc = dot(a.load({m, k}, {128, 64}), b.load({k, n}, {64, 128}), acc);
    }
    c.store({m, n}, acc);
  }
}

void segmented_sums(Tile values, Tile flags) {
  // Sums that start again at each flag.
  const Tiles runs = scan({values, flags}, 0, [](const Tiles& left, const Tiles& right) {
    return Tiles{where(right[1], right[0], left[0] + right[0]), left[1] | right[1]};
  });
}

Tile rms_norm(const Tile& x, const Tile& weight) { return x * rsqrt(sum(x * x, 1) / 256 + 1e-6F) * weight; }

void rms_norm_backward(In dy, In x, In weight, Out dx, Out dweight_parts) {
  for (Scalar row : tiles(x.size(0), 4)) {
    const auto [drows, dweight] =
        vjp(rms_norm, dy.load({row, 0}, {4, 256}), x.load({row, 0}, {4, 256}), weight.load({0}, {256}));
    dx.store({row, 0}, drows);
    dweight_parts[row / 4].store({0}, dweight);
  }
}

void gather(In tokens, In table, Scalar first) {
  const Tile ids = tokens.load({first}, {16}, -1);
  const Tile rows = table.load({ids, 0}, {16, 64});  // Zeros past the last token.
}

void control_flow(Scalar begin, Scalar end, Scalar total) {
  for (Scalar k : range(begin, end, 2)) total += k;          // The step may be negative, or a scalar.
  when(total > 0, [&] { total -= 1; }, [&] { total = 9; });  // The second lambda is optional.
  repeat_while([&] { return total > 1; }, [&] { total /= 2; });
}

void print_and_check(In tokens, In table, Scalar first) {
  const Tile ids = tokens.load({first}, {4});
  print("ids", ids);
  check(ids < table.size(0), "an id is beyond the table");
}

void scatter(In places, Out out);

void audited(const Tensor& places, const Tensor& out) {
  const Audit audit;
  launch(scatter, places, out);
  for (const Audit::Finding& finding : audit.findings()) std::cout << to_string(finding) << '\n';
}
