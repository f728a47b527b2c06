#include "weft/tests/support/named_arrays.h"

#include <gtest/gtest.h>

#include <cmath>

#include "weft/nn/models/pretrained.h"

namespace weft::test {
namespace {

Arrays arrays_of(nn::LanguageModel& model, const std::function<Tensor(const nn::Parameter&)>& tensor_of) {
  Arrays arrays;
  for (const auto& [name, tensor] :
       nn::checkpoint_tensors(model.config().weights(), nn::parameters_of(model, tensor_of)))
    arrays.emplace(name, tensor);
  return arrays;
}

}  // namespace

Arrays weights_of(nn::LanguageModel& model) { return arrays_of(model, &nn::Parameter::value); }

Arrays take_gradients(nn::LanguageModel& model) {
  return arrays_of(model, [](const nn::Parameter& parameter) { return parameter.gradient().take(); });
}

Arrays read_arrays(const nn::Path& safetensors) {
  const nn::SafetensorsFile file(safetensors);
  Arrays arrays;
  for (const auto& [name, entry] : file.entries())
    arrays.emplace(name, file.load(name, Device::interpreter()));
  return arrays;
}

void expect_each_close(const Arrays& got, const Arrays& expected, double error, double scale_error) {
  ASSERT_EQ(got.size(), expected.size());
  for (const auto& [name, want] : expected) {
    const Array difference = got.at(name) + -1 * want;
    EXPECT_LE(std::sqrt(inner(difference, difference)), error * std::sqrt(inner(want, want))) << name;
    EXPECT_LE(std::abs(inner(difference, want)), scale_error * inner(want, want)) << name;
  }
}

}  // namespace weft::test
