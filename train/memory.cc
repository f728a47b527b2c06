#include "weft/train/memory.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <string>

#include "weft/dsl/error.h"

namespace weft::train {
namespace {

/// A bound on one chunk of the head's logits.
constexpr double kLogitBytes = 1 << 30;

double real(int64_t size) { return static_cast<double>(size); }

}  // namespace

double state_bytes(const nn::ModelConfig& config, DType dtype) {
  const int f32_copies = dtype == f32 ? 3 : 4;  // The gradient, two moments, and a master.
  return config.parameter_count() * (size_of(dtype) + 4 * f32_copies);
}

double activation_bytes(const nn::ModelConfig& config, DType dtype, int64_t tokens) {
  // Elements for each token.
  const double norms = 4 * real(config.hidden);
  const double attention = real(3 * (config.heads + config.kv_heads) * config.head_size);
  const double experts = real(config.experts + 2 * config.top_k * config.expert_width +
                              3 * std::max(config.dense_width, config.shared_width));
  const double backward = real(config.top_k * (3 * config.expert_width + config.hidden)) + norms + attention;
  const double indices = real(config.heads + 6 * config.top_k);

  const double layer = (norms + attention + experts) * size_of(dtype) + 4 * indices;
  const double logits = std::min(kLogitBytes, real(tokens) * real(config.vocabulary) * (4 + size_of(dtype)));
  return real(tokens) * (real(config.layers) * layer + backward * size_of(dtype)) + logits;
}

int64_t largest_micro_batch(const nn::ModelConfig& config, const nn::Placement& placement, int64_t batch,
                            int64_t seq) {
  // The rest is for the allocator's slack, and on a host for the system and other programs.
  const double share = placement.device.is_cuda() ? 0.85 : 0.6;
  const double room = share * static_cast<double>(placement.device.info().memory_bytes) -
                      state_bytes(config, placement.dtype);
  int64_t rows = batch;
  while (rows > 1 && activation_bytes(config, placement.dtype, rows * seq) > room) --rows;
  return ceil_div(batch, ceil_div(batch, rows));
}

void require_room(std::string_view what, double bytes, Device device) {
  const auto capacity = static_cast<double>(device.info().memory_bytes);
  if (bytes <= capacity) return;
  throw OutOfMemoryError(absl::StrFormat("out of memory on %s: %s need %.1f GiB, and it has %.1f GiB",
                                         device.info().id, std::string(what), gibibytes(bytes),
                                         gibibytes(capacity)));
}

}  // namespace weft::train
