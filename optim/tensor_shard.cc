#include "weft/optim/tensor_shard.h"

#include <absl/strings/str_cat.h>

#include <utility>
#include <vector>

#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::optim {
namespace {

using Buffers = std::vector<std::pair<const char*, Tensor*>>;

/// Those that are present, the master first.
Buffers buffers_of(State& state) {
  Buffers buffers{{"the master", &state.master}};
  if (state.moments) {
    buffers.insert(buffers.end(), {{"the first moment", &state.moments->first},
                                   {"the second moment", &state.moments->second},
                                   {"the largest second moment", &state.moments->largest_second}});
  }
  std::erase_if(buffers, [](const auto& buffer) { return !buffer.second->defined(); });
  return buffers;
}

}  // namespace

Shape OptimizerTensorShard::local_shape() const {
  if (axis < 0 || axis >= std::ssize(global_shape) || start < 0 || start >= end || end > global_shape[axis]) {
    throw PlacementError(absl::StrCat("OptimizerTensorShard: [", start, ", ", end, ") on axis ", axis,
                                      " is no part of the shape ", to_string(global_shape)));
  }
  Shape shape = global_shape;
  shape[axis] = end - start;
  return shape;
}

State OptimizerTensorShard::cut(const State& whole) const {
  const Shape shape = local_shape();
  State part = whole;
  const Buffers buffers = buffers_of(part);
  ops::Check check("OptimizerTensorShard");
  for (const auto& [name, buffer] : buffers) {
    check.floats(name, *buffer, global_shape);
    check.tensor(name, *buffer, global_shape, whole.master.defined() ? f32 : buffers.front().second->dtype());
  }
  if (shape == global_shape) return part;
  for (const auto& [name, buffer] : buffers) {
    const Tensor slice = buffer->slice(axis, start, end);
    *buffer = Tensor::empty(shape, slice.dtype(), slice.device());
    ops::copy(slice, *buffer);
  }
  return part;
}

States cut_states(const States& states, const std::map<nn::ParameterId, OptimizerTensorShard>& shards) {
  for (const auto& [id, shard] : shards) static_cast<void>(shard.local_shape());
  States parts;
  for (const auto& [id, state] : states) {
    const auto shard = shards.find(id);
    parts.emplace(id, shard == shards.end() ? state : shard->second.cut(state));
  }
  return parts;
}

}  // namespace weft::optim
