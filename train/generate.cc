// Generation with continuous batching. Each text has a slot of the model's KV cache. A round reads the
// prompts of the texts that are new, if there are any, and else one token of every text. The device draws the
// next tokens, so only their ids come back to the host.
#include "weft/train/generate.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/ops/sampling/sample.h"

namespace weft::train {
namespace {

void check_sampling(const SamplingOptions& options) {
  if (std::isfinite(options.temperature) && options.temperature >= 0 && options.top_p > 0 &&
      options.top_p <= 1)
    return;
  throw ValueError(absl::StrCat("Sampler: got temperature ", options.temperature, " and top_p ",
                                options.top_p, ", needs a finite temperature >= 0 and 0 < top_p <= 1"));
}

/// In [0, 1), from as many bits as an f32 holds.
float next_uniform(std::mt19937_64& random) { return static_cast<float>(random() >> 40) * 0x1p-24F; }

/// A token for each row of the logits. This waits for the device.
std::vector<int64_t> draw_tokens(const Tensor& logits, std::span<const float> uniforms,
                                 const SamplingOptions& options, const Tensor& allowed = {}) {
  std::vector<int64_t> ids =
      ops::sample(logits, Tensor::from_floats(uniforms, {std::ssize(uniforms)}, f32, logits.device()),
                  {options.temperature, options.top_p}, allowed)
          .to_integers();
  if (std::ranges::min(ids) < 0)
    throw ValueError("the model's logits are not finite: its weights may hold a NaN or an infinity");
  return ids;
}

class Generation {
 public:
  using OnToken = std::function<void(int32_t)>;
  using OnFinish = std::function<void(size_t, const Completion&)>;

  Generation(nn::LanguageModel& model, std::span<const Prompt> prompts, const GenerationOptions& options)
      : model_(&model), prompts_(prompts), options_(options), ends_(options.end_tokens) {
    if (std::ranges::any_of(prompts, [](const Prompt& prompt) { return prompt.tokens.empty(); }))
      throw ValueError("the prompt is empty: the model needs a token to continue from");
    for (const auto& [name, value] :
         {std::pair{"context", options.context}, std::pair{"batch", options.batch}}) {
      if (value < 1) throw ValueError(absl::StrCat("generate: ", name, " is ", value, ", needs at least 1"));
    }
    check_sampling(options.sampling);
    ends_.insert(ends_.end(), model.config().end_tokens.begin(), model.config().end_tokens.end());
    slots_.resize(std::min<size_t>(options.batch, prompts.size()));
  }

  void run(const OnToken& on_token, const OnFinish& on_finish) {
    const nn::LanguageModel::BatchContinuation batch = model_->start_batch(std::ssize(slots_));
    for (size_t reported = 0; reported < prompts_.size();) {
      admit_prompts();
      if (const std::vector<Addition> additions = next_additions(); !additions.empty())
        extend(additions, batch(additions), on_token);
      for (; done_.contains(reported); ++reported) on_finish(reported, done_.extract(reported).mapped());
    }
  }

 private:
  using Addition = nn::LanguageModel::Addition;

  struct Text {
    size_t number;
    std::mt19937_64 random;
    /// The prompt and the completion so far.
    std::vector<int32_t> tokens;
    /// Of the last tokens, those that the model has yet to read; and those before them that it has cached.
    int64_t unread;
    int64_t cached = 0;
    Completion completion;
  };

  void admit_prompts() {
    for (std::optional<Text>& slot : slots_) {
      if (slot || admitted_ == prompts_.size()) continue;
      const Prompt& prompt = prompts_[admitted_];
      slot = Text{admitted_++, std::mt19937_64(prompt.seed.value_or(options_.sampling.seed)), prompt.tokens,
                  std::min(options_.context, std::ssize(prompt.tokens))};
      if (options_.max_tokens <= 0) release(slot);
    }
  }

  [[nodiscard]] std::vector<Addition> next_additions() const {
    // Bounds a pass's memory, unless a single prompt is longer.
    constexpr int64_t kMostPromptTokens = 8192;
    std::vector<Addition> starting;
    std::vector<Addition> continuing;
    int64_t prompt_tokens = 0;
    for (int64_t slot = 0; slot < std::ssize(slots_); ++slot) {
      const std::optional<Text>& text = slots_[slot];
      if (!text) continue;
      const Addition addition{slot, text->cached, std::span(text->tokens).last(text->unread)};
      if (text->cached > 0) {
        continuing.push_back(addition);
      } else if (prompt_tokens += text->unread; starting.empty() || prompt_tokens <= kMostPromptTokens) {
        starting.push_back(addition);
      }
    }
    return starting.empty() ? continuing : starting;
  }

  void extend(std::span<const Addition> additions, const Tensor& logits, const OnToken& on_token) {
    std::vector<float> uniforms;
    for (const Addition& addition : additions)
      uniforms.push_back(next_uniform(slots_[addition.slot].value().random));
    const std::vector<int64_t> ids = draw_tokens(logits, uniforms, options_.sampling, allowed_tokens(logits));
    for (size_t i = 0; i < additions.size(); ++i) {
      std::optional<Text>& slot = slots_[additions[i].slot];
      Text& text = slot.value();
      text.completion.has_ended = std::ranges::count(ends_, ids[i]) > 0;
      if (!text.completion.has_ended) {
        append(text, static_cast<int32_t>(ids[i]));
        on_token(text.tokens.back());
      }
      if (text.completion.has_ended || std::ssize(text.completion.tokens) == options_.max_tokens)
        release(slot);
    }
  }

  void append(Text& text, int32_t id) const {
    text.tokens.push_back(id);
    text.completion.tokens.push_back(id);
    text.cached += std::exchange(text.unread, 1);
    if (text.cached < options_.context) return;
    text.cached = 0;
    text.unread = ceil_div(options_.context, 2);
  }

  void release(std::optional<Text>& slot) {
    done_[slot.value().number] = std::move(slot.value().completion);
    slot.reset();
  }

  /// Absent if all are.
  const Tensor& allowed_tokens(const Tensor& logits) {
    const int64_t vocabulary = logits.size(1);
    if (allowed_.defined() || options_.id_limit <= 0 || options_.id_limit >= vocabulary) return allowed_;
    std::vector<int64_t> flags(options_.id_limit, 1);
    for (int64_t id = options_.id_limit; id < vocabulary; ++id)
      flags.push_back(std::ranges::count(ends_, id) > 0 ? 1 : 0);
    allowed_ = Tensor::from_integers(flags, {vocabulary}, u8, logits.device());
    return allowed_;
  }

  nn::LanguageModel* model_;
  std::span<const Prompt> prompts_;
  GenerationOptions options_;
  std::vector<int64_t> ends_;
  Tensor allowed_;
  std::vector<std::optional<Text>> slots_;
  size_t admitted_ = 0;
  /// By number, those that wait for an earlier one to finish.
  std::map<size_t, Completion> done_;
};

}  // namespace

Sampler::Sampler(const SamplingOptions& options) : options_(options), random_(options.seed) {
  check_sampling(options);
}

int32_t Sampler::draw(std::span<const float> logits) {
  const float uniform = next_uniform(random_);
  const Tensor row = Tensor::from_floats(logits, {1, std::ssize(logits)}, f32, Device::cpu());
  return static_cast<int32_t>(draw_tokens(row, {&uniform, 1}, options_).front());
}

void generate(nn::LanguageModel& model, std::vector<int32_t> tokens, const GenerationOptions& options,
              const std::function<void(int32_t)>& emit) {
  const Prompt prompt{std::move(tokens)};
  Generation(model, {&prompt, 1}, options).run(emit, [](size_t /*number*/, const Completion& /*completion*/) {
  });
}

void generate_batch(nn::LanguageModel& model, std::span<const Prompt> prompts,
                    const GenerationOptions& options,
                    const std::function<void(size_t number, const Completion& completion)>& finish) {
  Generation(model, prompts, options).run([](int32_t /*id*/) {}, finish);
}

}  // namespace weft::train
