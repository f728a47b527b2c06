#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "weft/nn/backbone.h"
#include "weft/nn/models/config.h"

namespace weft::nn {

/// A backbone that a config.json describes. Loading, saving, training and generation need no more.
class LanguageModel : public Backbone {
 public:
  /// Adds one or more tokens to a text, and gives the logits [1,V] of the token after them. A copy goes
  /// on from the same text on its own.
  using Continuation = std::function<Tensor(std::span<const int32_t> ids)>;

  /// One or more tokens for one text of a batch.
  struct Addition {
    int64_t slot = 0;
    /// The tokens that the slot's text has so far, or 0 to start a new text there.
    int64_t length = 0;
    std::span<const int32_t> ids;
  };
  /// Takes one or more additions, each for another slot, and gives the logits [additions,V] of the tokens
  /// after them. Long ones are fastest in a call in which all start new texts.
  using BatchContinuation = std::function<Tensor(std::span<const Addition> additions)>;

  explicit LanguageModel(const Placement& placement) : placement_(placement) {}

  [[nodiscard]] virtual const ModelConfig& config() const = 0;
  [[nodiscard]] double balance_weight() const override { return config().balance_weight; }
  [[nodiscard]] Device device() const { return placement_.device; }
  [[nodiscard]] DType dtype() const { return placement_.dtype; }

  /// Starts an empty text, which the model must outlive. The default runs over the whole text at each call. A
  /// model with a KV cache overrides it.
  [[nodiscard]] virtual Continuation start_text();
  /// Starts `slots` empty texts. The default keeps a `Continuation` for each, and so runs them one at a time.
  [[nodiscard]] virtual BatchContinuation start_batch(int64_t slots);

 protected:
  /// `ids` as one document.
  [[nodiscard]] BackboneInput as_input(std::span<const int32_t> ids) const;
  /// Throws a ValueError unless the additions suit texts of these `lengths`, which it updates.
  static void advance_lengths(std::span<const Addition> additions, std::span<int64_t> lengths);
  [[nodiscard]] Tensor last_logits(const Variable& hidden);

 private:
  Placement placement_;
};

}  // namespace weft::nn
