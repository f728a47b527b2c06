// The expert layers of published models, which several benchmarks share.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace weft::bench {

struct MoeShape {
  std::string name;
  int64_t tokens;
  int64_t hidden;
  int64_t inner;
  int64_t experts;
  int64_t top_k;
  /// Half the tokens choose expert 0 for certain, and the last quarter of the experts get none.
  bool skewed = false;

  [[nodiscard]] int64_t rows() const { return tokens * top_k; }
  [[nodiscard]] double weights_touched() const { return static_cast<double>(rows() * hidden * inner); }
};

inline std::vector<MoeShape> moe_shapes() {
  return {{"granite-1b", 16384, 1024, 512, 32, 8},
          {"olmoe-7b", 16384, 2048, 1024, 64, 8},
          {"qwen3-30b", 16384, 2048, 768, 128, 8},
          {"mixtral-8x7b", 8192, 4096, 14336, 8, 2}};
}

}  // namespace weft::bench
