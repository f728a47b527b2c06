// f32 GEMMs on all cores, beside OpenBLAS. peers/cpu_peers.py times PyTorch.
#include <benchmark/benchmark.h>
#include <cblas.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <random>
#include <span>
#include <vector>

#include "weft/ops/matmul/matmul.h"

namespace weft::bench {
namespace {

/// c [m,n] = a [m,k] · b [k,n]. Both sides work on the same memory.
class Gemm {
 public:
  explicit Gemm(benchmark::State& state)
      : state_(state),
        m_(static_cast<int>(state.range(0))),
        n_(static_cast<int>(state.range(1))),
        k_(static_cast<int>(state.range(2))),
        a_(normal({m_, k_})),
        b_(normal({k_, n_})),
        c_(Tensor::zeros({m_, n_}, f32, Device::cpu())) {}

  void with_weft() const { ops::matmul_into(a_, b_, {c_}); }
  void with_openblas() const {
    cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m_, n_, k_, 1, data(a_), k_, data(b_), n_, 0,
                data(c_), n_);
  }

  void time(void (Gemm::*multiply)() const) {
    (this->*multiply)();
    if (!is_right()) return state_.SkipWithError("the product is wrong");
    for ([[maybe_unused]] auto iteration : state_) (this->*multiply)();
    state_.counters["FLOP/s"] = {2.0 * m_ * n_ * k_, benchmark::Counter::kIsIterationInvariantRate};
  }

 private:
  static float* data(const Tensor& tensor) { return static_cast<float*>(tensor.data()); }

  Tensor normal(const Shape& shape) {
    Tensor tensor = Tensor::empty(shape, f32, Device::cpu());
    std::normal_distribution<float> distribution;
    std::generate_n(data(tensor), tensor.elements(), [&] { return distribution(random_); });
    return tensor;
  }

  /// Checks an element in every row and every column.
  [[nodiscard]] bool is_right() const {
    for (int64_t i = 0; i < std::max(m_, n_); ++i) {
      const int64_t row = i % m_;
      const int64_t column = i * 37 % n_;
      double sum = 0;
      for (int64_t k = 0; k < k_; ++k) sum += double{data(a_)[row * k_ + k]} * data(b_)[k * n_ + column];
      const bool close = std::abs(data(c_)[row * n_ + column] - sum) < 1e-6 * k_;
      if (!close) return false;
    }
    return true;
  }

  benchmark::State& state_;
  std::mt19937 random_{1};
  int m_;
  int n_;
  int k_;
  Tensor a_;
  Tensor b_;
  Tensor c_;
};

void weft_gemm(benchmark::State& state) { Gemm(state).time(&Gemm::with_weft); }

void openblas_gemm(benchmark::State& state) {
  state.SetLabel(openblas_get_corename());
  Gemm(state).time(&Gemm::with_openblas);
}

void shapes(benchmark::internal::Benchmark* benchmark) {
  benchmark->Args({1024, 1024, 1024})
      ->Args({2048, 2048, 2048})
      ->Args({2048, 256, 128})
      ->Args({1000, 1000, 1000});
  benchmark->UseRealTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK(weft_gemm)->Name("cpu/gemm/weft")->Apply(shapes);
BENCHMARK(openblas_gemm)->Name("cpu/gemm/openblas")->Apply(shapes);

}  // namespace
}  // namespace weft::bench
