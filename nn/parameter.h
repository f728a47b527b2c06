#pragma once

#include <cstdint>
#include <string>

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
  /// Frozen: the packed words or the scales of weights that are quantized by `scheme`, such as "nf4".
  static Parameter quantized(const Tensor& value, std::string scheme);
  /// Frozen, but changed by training in another way than by gradients, as a selection bias is.
  static Parameter buffer(const Tensor& value);

  [[nodiscard]] ParameterId id() const { return id_; }
  [[nodiscard]] bool trainable() const { return gradient().wanted(); }
  /// The scheme, or "".
  [[nodiscard]] const std::string& quantization() const { return quantization_; }
  [[nodiscard]] bool is_buffer() const { return is_buffer_; }

  /// Has this id but no gradient, and keeps the present value when this one is updated.
  [[nodiscard]] Parameter frozen_alias() const;
  /// A new leaf with this id and flag, as for a cast, a move or a shard. It is not tied to this one.
  [[nodiscard]] Parameter with_value(const Tensor& value) const { return leaf(value, trainable()); }
  /// A new leaf under an id that was stored. No later parameter is given that id.
  [[nodiscard]] Parameter with_id(ParameterId id) const;

 private:
  Parameter(ParameterId id, const Tensor& value, bool trainable);
  [[nodiscard]] Parameter leaf(const Tensor& value, bool trainable) const;

  ParameterId id_{};
  std::string quantization_;
  bool is_buffer_ = false;
};

}  // namespace weft::nn
