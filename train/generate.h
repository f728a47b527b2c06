#pragma once

#include <cstdint>
#include <functional>
#include <optional>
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

/// Samples tokens with temperature and top-p (nucleus sampling). The seed fixes the sequence of draws.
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
  /// The most texts that `generate_batch` has in the model at once.
  int64_t batch = 64;
};

/// Continues `tokens`, which are not empty, and hands each new one to `emit`. Stops before an end token.
void generate(nn::LanguageModel& model, std::vector<int32_t> tokens, const GenerationOptions& options,
              const std::function<void(int32_t)>& emit);

struct Prompt {
  std::vector<int32_t> tokens;
  /// Replaces the options' seed for this prompt.
  std::optional<uint64_t> seed;
};

struct Completion {
  std::vector<int32_t> tokens;
  /// Whether it stopped at an end token, which is not among `tokens`, rather than by `max_tokens`.
  bool has_ended = false;
};

/// Gives each prompt what `generate` would give it alone, but for the model's rounding. It batches
/// continuously: when a text is done, the next prompt takes its place. `finish` is called for each prompt's
/// number in rising order, as soon as it can be.
void generate_batch(nn::LanguageModel& model, std::span<const Prompt> prompts,
                    const GenerationOptions& options,
                    const std::function<void(size_t number, const Completion& completion)>& finish);

}  // namespace weft::train
