#include "weft/train/generate.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "weft/dsl/error.h"

namespace weft::train {

Sampler::Sampler(const SamplingOptions& options) : options_(options), random_(options.seed) {
  if (!(std::isfinite(options.temperature) && options.temperature >= 0 && options.top_p > 0 &&
        options.top_p <= 1)) {
    throw ValueError(absl::StrCat("Sampler: got temperature ", options.temperature, " and top_p ",
                                  options.top_p, ", needs a finite temperature >= 0 and 0 < top_p <= 1"));
  }
}

int32_t Sampler::draw(std::span<const float> logits) {
  const auto best = std::ranges::max_element(logits);
  if (best == logits.end() || !std::isfinite(*best) ||
      std::ranges::any_of(logits, [](float x) { return std::isnan(x); })) {
    throw ValueError("the model's logits are not finite: its weights may hold a NaN or an infinity");
  }
  if (options_.temperature == 0) return static_cast<int32_t>(best - logits.begin());

  std::vector<int32_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  // The order matters only for leaving some out, and sorting costs more than a small model's pass.
  if (options_.top_p < 1)
    std::ranges::stable_sort(order, std::greater{}, [&](int32_t id) { return logits[id]; });
  std::vector<double> cumulative;
  double total = 0;
  for (const int32_t id : order)
    cumulative.push_back(total += std::exp((logits[id] - *best) / options_.temperature));

  const double kept = *std::ranges::lower_bound(cumulative, options_.top_p * total);
  const double uniform = static_cast<double>(random_() >> 11) * 0x1p-53;
  return order[std::ranges::upper_bound(cumulative, uniform * kept) - cumulative.begin()];
}

void generate(nn::LanguageModel& model, std::vector<int32_t> tokens, const GenerationOptions& options,
              const std::function<void(int32_t)>& emit) {
  if (tokens.empty()) throw ValueError("the prompt is empty: the model needs a token to continue from");
  if (options.context < 1)
    throw ValueError(absl::StrCat("generate: context is ", options.context, ", needs at least 1"));
  const auto is_end = [&](int64_t id) {
    return std::ranges::count(model.config().end_tokens, id) + std::ranges::count(options.end_tokens, id) > 0;
  };
  Sampler sampler(options.sampling);
  nn::LanguageModel::Continuation text = model.start_text();
  int64_t unread = std::min(options.context, std::ssize(tokens));
  int64_t read = 0;
  for (int64_t made = 0; made < options.max_tokens; ++made) {
    if (read == options.context) {
      text = model.start_text();
      unread = ceil_div(options.context, 2);
      read = 0;
    }
    std::vector<float> logits = text(std::span(tokens).last(unread)).to_floats();
    read += std::exchange(unread, 1);
    for (int64_t id = options.id_limit; id > 0 && id < std::ssize(logits); ++id) {
      if (!is_end(id)) logits[id] = -std::numeric_limits<float>::infinity();
    }
    tokens.push_back(sampler.draw(logits));
    if (is_end(tokens.back())) return;
    emit(tokens.back());
  }
}

}  // namespace weft::train
