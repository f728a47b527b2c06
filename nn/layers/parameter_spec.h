// What a layer declares of each of its parameters. Initialization, the optimizer, LoRA and the sharding plan
// read these declarations, so none of them needs to know the layer.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "weft/nn/models/weights.h"
#include "weft/nn/placement.h"

namespace weft::nn {

/// Something of which each rank needs a whole number, such as heads.
struct Units {
  /// With 0, any number of ranks will do, and the last ones get padding.
  int64_t count = 0;
  /// Ends the message "3 tensor-parallel ranks cannot divide ...".
  std::string description;
};

/// How the ranks of one mesh axis divide a parameter.
struct Split {
  int dimension = 0;
  /// Each rank gets an equal part of each section. They repeat until they fill the dimension.
  std::vector<int64_t> sections;
  Units units;
};

/// Consecutive outputs of a fused projection, such as the "q" of q, k and v.
struct RowPart {
  std::string name;
  int64_t rows = 0;
};

struct ParameterSpec {
  Role role = Role::undeclared;
  Initializer initializer;
  /// Of a projection's weight or bias. Checkpoints may hold them apart, and each takes its own adapter.
  std::vector<RowPart> parts;
  /// The first half of its LoRA targets, as in "attention.q". Absent if no adapter fits.
  std::optional<std::string> adapter_group;
  std::optional<Split> tensor_split;
  std::optional<Split> expert_split;
  /// Whether each tensor-parallel rank holds all of it, and computes only a part of its gradient.
  bool partial_gradient = false;
};

/// How a norm's weight is stored: as its gain, or as the gain less 1.
enum class NormWeight : uint8_t { plain, zero_centered };

/// Megatron-LM's two ways to divide a projection: by its outputs (column), or by its inputs (row). A layer's
/// first projections are column-parallel and its last is row-parallel, so nothing is exchanged between them.
enum class TensorParallel : uint8_t { replicated, column, row };

/// A weight [outputs,inputs], or [experts,outputs,inputs].
struct Projection {
  int64_t inputs = 0;
  std::vector<RowPart> outputs;
  std::optional<std::string> adapter_group;
  TensorParallel parallel = TensorParallel::replicated;
  Units units;
  int64_t experts = 0;
};

/// Declares a model's parameters. They have no memory yet.
struct ParameterFactory {
  [[nodiscard]] Parameter declare(const Shape& shape, ParameterSpec spec) const;
  [[nodiscard]] Parameter matrix(const Shape& shape, Role role = Role::matrix) const;
  /// These start as a gain of 1, and as zeros.
  [[nodiscard]] Parameter norm(int64_t width, NormWeight kind = NormWeight::plain) const;
  [[nodiscard]] Parameter bias(const Shape& shape) const;
  [[nodiscard]] Parameter weight_of(const Projection& projection) const;
  /// One for each row of a projection's weight.
  [[nodiscard]] Parameter bias_of(const Parameter& weight) const;

  Placement placement;
  /// How a matrix starts, by the number of its inputs.
  std::function<Initializer(int64_t fan_in)> matrix_initializer = fan_in_uniform;

  /// Between ±1/√fan_in, as PyTorch's linear layers start.
  static Initializer fan_in_uniform(int64_t fan_in);
};

/// For a few values that depend on their index.
Initializer computed(std::function<double(int64_t index)> value_at);

}  // namespace weft::nn
