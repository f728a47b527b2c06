#pragma once

#include <benchmark/benchmark.h>

#include "weft/jit/runtime/tensor.h"

namespace weft::bench {

/// Fails the benchmark unless the two are as close as a few roundings to bf16 leave them, or with `in_fp8` to
/// e4m3.
void check_agreement(benchmark::State& state, const Tensor& got, const Tensor& expected, bool in_fp8 = false);

}  // namespace weft::bench
