#include "weft/nn/models/weights.h"

#include <array>
#include <random>

#include "weft/nn/models/weight_table.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/fill.h"

namespace weft::nn {
namespace {

uint64_t seed_for(const std::string& name, uint64_t seed) {
  std::vector<uint64_t> words(name.begin(), name.end());
  words.insert(words.end(), {seed, seed >> 32});
  std::array<uint32_t, 2> mixed{};
  std::seed_seq(words.begin(), words.end()).generate(mixed.begin(), mixed.end());
  return uint64_t{mixed[0]} << 32 | mixed[1];
}

}  // namespace

Initializer all_equal_to(float value) {
  return [value](const Tensor& out, int64_t /*offset*/, uint64_t /*seed*/) { ops::fill(out, value); };
}

Initializer normally_distributed(double deviation) {
  return [deviation](const Tensor& out, int64_t offset, uint64_t seed) {
    ops::fill_normal(out, {.seed = seed, .deviation = static_cast<float>(deviation), .offset = offset});
  };
}

Initializer uniformly_distributed(double bound) {
  return [bound](const Tensor& out, int64_t offset, uint64_t seed) {
    ops::fill_uniform(out, {.seed = seed, .bound = static_cast<float>(bound), .offset = offset});
  };
}

WeightSource random_weights(const std::vector<Weight>& weights, uint64_t seed) {
  return [seed, table = WeightTable(weights)](const std::string& name, const Tensor& out, int64_t offset) {
    table.covering(name, out, offset)
        .initializer(out.reshape({out.elements()}), offset, seed_for(name, seed));
  };
}

void copy_elements(const Tensor& whole, int64_t offset, const Tensor& out) {
  ops::copy(whole.reshape({whole.elements()}).slice(0, offset, offset + out.elements()),
            out.reshape({out.elements()}));
}

void fill_parameters(Module& model, const WeightSource& source) {
  model.map_parameters([&](const std::string& name, const Parameter& parameter) {
    const Tensor& declared = parameter.value();
    if (declared.has_memory()) return parameter;
    const Tensor value = Tensor::empty_like(declared);
    source(name, value, 0);
    return parameter.with_value(value);
  });
}

}  // namespace weft::nn
