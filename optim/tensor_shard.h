#pragma once

#include <cstdint>
#include <map>

#include "weft/dsl/error.h"
#include "weft/optim/state.h"

namespace weft::optim {

/// A shard does not lie inside its tensor.
class PlacementError : public ValueError {
 public:
  using ValueError::ValueError;
};

/// The positions [start, end) of one axis of a parameter.
struct OptimizerTensorShard {
  Shape global_shape;
  int axis = 0;
  int64_t start = 0;
  int64_t end = 0;

  /// Throws a PlacementError, as `cut` does, unless the interval lies inside the axis and is not empty.
  [[nodiscard]] Shape local_shape() const;

  /// The part of a whole parameter's state that belongs to this slice of it. The step count, dtypes and
  /// device stay, and what is absent stays absent. The full interval gives the tensors as they are; any
  /// other gives contiguous copies, so that the whole can be freed.
  ///
  /// Every buffer needs `global_shape` (else a ShapeError), all need one float dtype, which is f32 if there
  /// is a master (else a DTypeError), and all need one device (else a DeviceError).
  [[nodiscard]] State cut(const State& whole) const;
};

/// First checks every shard, used or not. A state with no shard passes through, and a shard with no state
/// gives none.
States cut_states(const States& states, const std::map<nn::ParameterId, OptimizerTensorShard>& shards);

}  // namespace weft::optim
