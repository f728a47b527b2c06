#pragma once

#include <cstdint>

#include "weft/nn/autograd/variable.h"

namespace weft::nn {

enum class ParameterId : uint64_t {};

/// A leaf of the tape with an identity. Its gradient is f32 whatever its dtype, and stays until an
/// optimizer takes it.
///
/// A copy keeps the id. Trainable copies are tied: they share one value and one gradient.
class Parameter : public Variable {
 public:
  Parameter() = default;
  /// With a new id. Only a float tensor can be trainable.
  explicit Parameter(const Tensor& value, bool trainable = true);

  [[nodiscard]] ParameterId id() const { return id_; }
  [[nodiscard]] bool trainable() const { return gradient().wanted(); }

  /// Has this id but no gradient, and keeps the present value when this one is updated.
  [[nodiscard]] Parameter frozen_alias() const;
  /// A new leaf with this id and flag, as for a cast, a move or a shard. It is not tied to this one.
  [[nodiscard]] Parameter with_value(const Tensor& value) const { return {id_, value, trainable()}; }

 private:
  Parameter(ParameterId id, const Tensor& value, bool trainable);

  ParameterId id_{};
};

}  // namespace weft::nn
