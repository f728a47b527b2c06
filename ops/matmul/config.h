#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/dsl/dtype.h"
#include "weft/dsl/schedule.h"
#include "weft/dsl/shape.h"
#include "weft/jit/runtime/device.h"

namespace weft::ops {

struct GemmConfig {
  /// The tile: m × n of the result, k at a time.
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  int stages = 4;
  /// Row tiles that run side by side: see dsl::banded.
  int64_t band = 8;
  /// Columns that a heavy epilogue takes at a time.
  int64_t slice = 64;
  dsl::Schedule schedule;

  bool operator==(const GemmConfig&) const = default;
};

enum class GemmKind : uint8_t {
  dense,
  grouped,              ///< Each group of rows has its own matrix.
  outer_product,        ///< Each group of rows is a sum's range.
  activation,           ///< Grouped, with all inputs of an activation side by side in the tile.
  activation_backward,  ///< Grouped, with an epilogue that reads and writes several tiles.
};

/// The sizes of one GEMM, or of a typical group's.
struct GemmProblem {
  GemmKind kind;
  DType dtype;
  int64_t m;
  int64_t n;
  int64_t k;
  /// The left operand's rows are picked by indices.
  bool gathers = false;
  /// The right operand is contiguous along K, as a layer's weights are in the forward pass.
  bool is_k_major = true;
};

/// What the tuner chooses from. The first is the default, which depends on a token count only through a
/// few coarse classes.
std::vector<GemmConfig> gemm_configs(const DeviceInfo& device, const GemmProblem& problem);

using weft::to_string;
std::string to_string(const GemmConfig& c);

}  // namespace weft::ops
