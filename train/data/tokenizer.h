#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weft/nn/io/files.h"

namespace weft::train {

/// The byte tokenizer: each byte of UTF-8 text is the token with its value.
class Tokenizer {
 public:
  static constexpr int64_t kSize = 256;

  /// For a model with `vocabulary` tokens. If `folder`, which may be empty, has a tokenizer of its own,
  /// bytes would mean nothing to the model, and `encode` refuses them.
  explicit Tokenizer(int64_t vocabulary, nn::Path folder = {});

  /// `origin` names the text in an error.
  [[nodiscard]] std::vector<int32_t> encode(std::string_view text, const std::string& origin) const;

  /// Writes the tokenizer files of a model trained from this one: the folder's own if it has any, else
  /// if `used` is set, files that describe the byte tokenizer to transformers.
  void save(const nn::Path& to, bool used) const;

 private:
  int64_t vocabulary_;
  nn::Path folder_;
  nn::Path foreign_file_;
};

/// Turns bytes into valid UTF-8 as they come, with U+FFFD for those that are no character.
class Utf8Decoder {
 public:
  /// The text that `byte` completes.
  std::string push(uint8_t byte);
  /// The text for a last character that was left unfinished.
  std::string finish();

 private:
  std::string pending_;
};

}  // namespace weft::train
