#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/nn/io/json.h"
#include "weft/train/text/pattern.h"

namespace weft::train {

/// The `pre_tokenizer` of a tokenizer.json: it splits text into the words within which tokens merge.
class PreTokenizer {
 public:
  using Visit = std::function<void(std::string_view word)>;

  /// Where a text lies, which decides whether a space is put before it.
  enum class Place : uint8_t { start, after_token, continuation };

  explicit PreTokenizer(const nn::Json& pre_tokenizer);

  /// Whether tokens are made of bytes, not characters. Words stay plain bytes: see `Bpe`.
  [[nodiscard]] bool is_byte_level() const { return is_byte_level_; }

  /// `text` is valid UTF-8.
  void split(std::string_view text, Place place, const Visit& visit) const {
    split(steps_, text, place, visit);
  }

 private:
  enum class Matches : uint8_t { removed, isolated, merged_with_previous, merged_with_next, contiguous };

  /// Every kind respells its text, and then splits it.
  struct Step {
    /// Stands for each space.
    std::string space = " ";
    /// Whether a text that starts with no space gets one.
    bool prefixes_start = false;
    bool prefixes_others = false;
    std::optional<Pattern> pattern;
    bool inverted = false;
    Matches matches = Matches::isolated;
  };

  static Step read_step(const nn::Json& step);
  static void split(std::span<const Step> steps, std::string_view text, Place place, const Visit& visit);

  std::vector<Step> steps_;
  bool is_byte_level_ = false;
};

}  // namespace weft::train
