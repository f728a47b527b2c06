#pragma once

#include <cstdint>
#include <functional>
#include <random>
#include <span>
#include <vector>

#include "weft/nn/models/language_model.h"

namespace weft::train {

struct SamplingOptions {
  /// 0 takes the most probable token, and of equals the lowest.
  double temperature = 1;
  /// Only the most probable tokens that together reach this probability can be drawn.
  double top_p = 1;
  uint64_t seed = 0;
};

/// Draws tokens by temperature and top-p. The seed fixes the sequence of draws.
class Sampler {
 public:
  explicit Sampler(const SamplingOptions& options);

  /// A logit of -infinity is never drawn. A NaN, +infinity, or no finite logit at all is a ValueError.
  int32_t draw(std::span<const float> logits);

 private:
  SamplingOptions options_;
  std::mt19937_64 random_;
};

struct GenerationOptions {
  int64_t max_tokens = 100;
  /// The most tokens that the model looks back over. A text that outgrows this is cut to its last half.
  int64_t context = 2048;
  /// Ids from this one up are never drawn, unless they end the text; 0 allows all.
  int64_t id_limit = 0;
  /// These end the text, as do those of the model's config.
  std::vector<int64_t> end_tokens;
  SamplingOptions sampling;
};

/// Continues `tokens`, which are not empty, and hands each new one to `emit`. Stops before an end token.
void generate(nn::LanguageModel& model, std::vector<int32_t> tokens, const GenerationOptions& options,
              const std::function<void(int32_t)>& emit);

}  // namespace weft::train
