#pragma once

#include <benchmark/benchmark.h>

#include <functional>
#include <optional>

#include "weft/jit/runtime/tensor.h"

namespace weft::bench {

/// The first GPU; if there is none, the benchmark is skipped with the reason.
std::optional<Device> gpu_or_skip(benchmark::State& state);

/// Standard normal values, different at each call.
Tensor random_tensor(const Shape& shape, DType dtype, Device device, float deviation = 1);

/// Times `work` as Triton's `do_bench` does, so that figures compare with the peers': 50 ms of warm-up, then
/// the median over 300 ms of runs, each timed on the device after a write that flushes the L2 cache.
double median_seconds(Device device, const std::function<void()>& work);
/// Reports that median to `state`, and returns it in seconds. Register the benchmark with
/// `->Apply(timed_once)`.
double time_on_gpu(benchmark::State& state, Device device, const std::function<void()>& work);
void timed_once(benchmark::internal::Benchmark* benchmark);

/// Adds the counter "TFLOP/s".
void report_flops(benchmark::State& state, double operations, double seconds);

/// If WEFT_BENCH_PROFILE is set, prints the mean time by kernel of a few runs of `work`.
void print_profile(const std::function<void()>& work);

}  // namespace weft::bench
