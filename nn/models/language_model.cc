#include "weft/nn/models/language_model.h"

#include <vector>

#include "weft/dsl/error.h"

namespace weft::nn {

LanguageModel::Continuation LanguageModel::start_text() {
  return [this, text = std::vector<int32_t>()](std::span<const int32_t> ids) mutable {
    text.insert(text.end(), ids.begin(), ids.end());
    UnitRunner runner;
    return last_logits(hidden_states(as_input(text), runner).hidden);
  };
}

BackboneInput LanguageModel::as_input(std::span<const int32_t> ids) const {
  const int64_t length = std::ssize(ids);
  if (length == 0) throw ValueError("a continuation got no tokens, needs at least one");
  return {.ids = Tensor::from_bytes(std::as_bytes(ids), {length}, i32, device()),
          .layout = ops::PackedLayout({0, length}, device())};
}

Tensor LanguageModel::last_logits(const Variable& hidden) {
  const int64_t length = hidden.value().size(0);
  return logits(Variable(hidden.value().slice(0, length - 1, length))).value();
}

}  // namespace weft::nn
