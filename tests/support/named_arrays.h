// A model's weights or gradients on the host, under a checkpoint's names.
#pragma once

#include <map>
#include <string>

#include "weft/nn/models/language_model.h"
#include "weft/tests/support/array.h"

namespace weft::test {

using Arrays = std::map<std::string, Array>;

/// The relative error of a small model's gradient. It passes through about 64 roundings, whose errors add as
/// a random walk; in f32 each is up to 32 units, for the sums inside an operator.
constexpr double kF32Error = 32 * 8 * 0x1p-24;
constexpr double kBf16Error = 8 * 0x1p-8;

Arrays weights_of(nn::LanguageModel& model);
/// Takes them out of the model. Parameters that have none are left out.
Arrays take_gradients(nn::LanguageModel& model);
Arrays read_arrays(const nn::Path& safetensors);

/// Each tensor on its own: the norm of its error is at most `error` times its own, and its length along
/// the expected direction is right to within `scale_error`.
void expect_each_close(const Arrays& got, const Arrays& expected, double error, double scale_error = 1);

}  // namespace weft::test
