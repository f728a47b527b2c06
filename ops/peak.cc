#include "weft/ops/peak.h"

#include <algorithm>
#include <functional>

#include "weft/jit/runtime/stream.h"
#include "weft/jit/tune/tuner.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/ops/matmul/matmul.h"

namespace weft::ops {
namespace {

double best_seconds(Device device, const std::function<void()>& work) {
  constexpr int kRuns = 6;
  const Stream stream = Stream::current(device);
  double best = stream.time(work);
  for (int run = 1; run < kRuns; ++run) best = std::min(best, stream.time(work));
  return best;
}

}  // namespace

Peak measure_peak(Device device, DType dtype) {
  const tune::Scope defaults({.mode = tune::Mode::off});
  const DeviceKind kind = device.info().kind;
  const int64_t size = kind == DeviceKind::cuda ? 4096 : kind == DeviceKind::cpu ? 1024 : 64;
  // Zeros would take less power, and so run faster than real data.
  const Tensor square = Tensor::empty({size, size}, dtype, device);
  fill_normal(square, {});
  // Several times the last cache.
  const Tensor from = Tensor::zeros({kind == DeviceKind::cuda ? 8 * size : 32 * size, size}, dtype, device);
  const Tensor to = Tensor::empty(from.shape(), dtype, device);
  return {2 * static_cast<double>(size * size * size) /
              best_seconds(device, [&] { matmul(square, square.transposed()); }),
          2 * static_cast<double>(from.bytes()) / best_seconds(device, [&] { copy(from, to); })};
}

}  // namespace weft::ops
