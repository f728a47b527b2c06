#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "weft/nn/autograd/variable.h"

namespace weft::nn {

enum class ParameterId : uint64_t {};

/// What a parameter is to its layer. Weight decay, Muon and freezing go by it.
enum class Role : uint8_t {
  undeclared,
  matrix,   ///< A projection's weights, or a stack of them for experts.
  router,   ///< The matrix that gives a router's logits.
  adapter,  ///< A factor of LoRA.
  embedding,
  head,
  norm,
  bias,   ///< Also the other small offsets and gains, such as attention sinks, of whatever rank.
  table,  ///< Integers that nothing trains.
};

/// Whether a parameter is like a norm's weight or a bias, which usually do not decay. One that declares no
/// role is if it has fewer than two dimensions.
constexpr bool is_vector(Role role, size_t rank) {
  return role == Role::undeclared ? rank < 2 : role == Role::norm || role == Role::bias;
}

/// All that Weft's own layers declare of a parameter.
struct ParameterSpec;

/// A leaf of the tape with an identity. Its gradient is f32 whatever its dtype, and stays until an
/// optimizer takes it.
///
/// A copy keeps the id. Trainable copies are tied: they share one value and one gradient.
class Parameter : public Variable {
 public:
  Parameter() = default;
  /// Makes a parameter with a new id. Only a float tensor can be trainable.
  explicit Parameter(const Tensor& value, bool trainable = true);
  /// Makes a frozen parameter of the packed words or the scales of weights that are quantized by `scheme`,
  /// such as "nf4".
  static Parameter quantized(const Tensor& value, std::string scheme);
  /// Makes a buffer, which has no gradient but which training may change, as it does a router's selection
  /// bias.
  static Parameter buffer(const Tensor& value);

  [[nodiscard]] ParameterId id() const { return id_; }
  [[nodiscard]] bool trainable() const { return gradient().wanted(); }
  /// The quantization scheme, or "".
  [[nodiscard]] const std::string& quantization() const { return quantization_; }
  [[nodiscard]] bool is_buffer() const { return is_buffer_; }
  [[nodiscard]] Role role() const;
  [[nodiscard]] const ParameterSpec& spec() const;

  /// A tied copy that declares this. What is made from it below keeps the declaration.
  [[nodiscard]] Parameter with_role(Role role) const;
  [[nodiscard]] Parameter with_spec(ParameterSpec spec) const;
  /// A new leaf with this id and this memory, which is frozen or not.
  [[nodiscard]] Parameter with_trainable(bool trainable) const { return leaf(value(), trainable); }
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
  std::shared_ptr<const ParameterSpec> spec_;
};

}  // namespace weft::nn
