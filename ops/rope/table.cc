// The angles are rounded to f32 as transformers rounds them, so that long positions agree with it.
#include <absl/strings/str_cat.h>

#include <cmath>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/rope/rope.h"

namespace weft::ops {

std::vector<float> rope_frequencies(int64_t head_size, double theta) {
  const Check check("rope_frequencies");
  check.positive("theta", theta);
  if (head_size <= 0 || head_size % 2 != 0) {
    throw ValueError(
        check.message(absl::StrCat("head_size is ", head_size, ", needs to be positive and even")));
  }
  std::vector<float> frequencies;
  for (int64_t channel = 0; channel < head_size; channel += 2) {
    const double exponent = static_cast<double>(channel) / static_cast<double>(head_size);
    frequencies.push_back(1.0F / static_cast<float>(std::pow(theta, exponent)));
  }
  return frequencies;
}

Tensor rope_table(std::span<const float> frequencies, int64_t positions, Device device) {
  std::vector<float> table;
  for (int64_t position = 0; position < positions; ++position) {
    for (const float frequency : frequencies)
      table.push_back(std::cos(static_cast<float>(position) * frequency));
    for (const float frequency : frequencies)
      table.push_back(std::sin(static_cast<float>(position) * frequency));
  }
  return Tensor::from_floats(table, {positions, 2, std::ssize(frequencies)}, f32, device);
}

}  // namespace weft::ops
