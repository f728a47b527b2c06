#include "weft/train/cli/soundness.h"

#include <cmath>
#include <limits>
#include <utility>
#include <vector>

#include "weft/ops/elementwise/copy.h"

namespace weft::train {

bool has_sound_weights(Trainer& trainer, const Batch& batch, int64_t steps_done) {
  const distributed::ShardedBackbone& model = trainer.sharded();
  // A forward pass moves some buffers on, such as the seeds of dropout.
  std::vector<std::pair<Tensor, Tensor>> buffers;
  for (const distributed::Shard& shard : model.shards()) {
    if (!shard.parameter.is_buffer()) continue;
    const Tensor& value = shard.parameter.value();
    buffers.emplace_back(value, Tensor::empty_like(value));
    ops::copy(value, buffers.back().second);
  }
  const PendingStep pending = trainer.compute_gradients(batch, steps_done);
  const Tensor norm = model.clip_by_global_norm(std::numeric_limits<float>::infinity()).norm;
  model.clear_gradients();
  for (const auto& [buffer, before] : buffers) ops::copy(before, buffer);
  return !pending.wait().skipped && (!norm.defined() || std::isfinite(norm.to_floats().front()));
}

}  // namespace weft::train
