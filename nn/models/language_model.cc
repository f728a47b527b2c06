#include "weft/nn/models/language_model.h"

#include <absl/strings/str_cat.h>

#include <vector>

#include "weft/dsl/error.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::nn {

void LanguageModel::advance_lengths(std::span<const Addition> additions, std::span<int64_t> lengths) {
  if (additions.empty()) throw ValueError("a batch got no additions, needs at least one");
  std::vector<bool> is_taken(lengths.size());
  for (const auto& [slot, length, ids] : additions) {
    if (slot < 0 || slot >= std::ssize(lengths) || is_taken[slot]) {
      throw ValueError(absl::StrCat("a batch got slot ", slot, ", needs each of its ", lengths.size(),
                                    " slots at most once"));
    }
    is_taken[slot] = true;
    if (length != 0 && length != lengths[slot]) {
      throw ValueError(absl::StrCat("a batch got length ", length, " for slot ", slot,
                                    ", needs 0 or its text's ", lengths[slot]));
    }
    if (ids.empty()) throw ValueError("a continuation got no tokens, needs at least one");
  }
  for (const auto& [slot, length, ids] : additions) lengths[slot] = length + std::ssize(ids);
}

LanguageModel::Continuation LanguageModel::start_text() {
  return [this, text = std::vector<int32_t>()](std::span<const int32_t> ids) mutable {
    text.insert(text.end(), ids.begin(), ids.end());
    UnitRunner runner;
    return last_logits(hidden_states(as_input(text), runner).hidden);
  };
}

LanguageModel::BatchContinuation LanguageModel::start_batch(int64_t slots) {
  return [this, texts = std::vector<Continuation>(slots),
          lengths = std::vector<int64_t>(slots)](std::span<const Addition> additions) mutable {
    advance_lengths(additions, lengths);
    Tensor all;
    for (int64_t row = 0; const auto& [slot, length, ids] : additions) {
      if (length == 0) texts[slot] = start_text();
      const Tensor logits = texts[slot](ids);
      if (row == 0)
        all = Tensor::empty({std::ssize(additions), logits.size(1)}, logits.dtype(), logits.device());
      ops::copy(logits.select(0, 0), all.select(0, row++));
    }
    return all;
  };
}

BackboneInput LanguageModel::as_input(std::span<const int32_t> ids) const {
  if (ids.empty()) throw ValueError("a continuation got no tokens, needs at least one");
  return {.ids = Tensor::from_bytes(std::as_bytes(ids), {std::ssize(ids)}, i32, device()),
          .layout = ops::PackedLayout({0, std::ssize(ids)}, device())};
}

Tensor LanguageModel::last_logits(const Variable& hidden) {
  const int64_t length = hidden.value().size(0);
  return logits(Variable(hidden.value().slice(0, length - 1, length))).value();
}

}  // namespace weft::nn
