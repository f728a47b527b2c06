#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/nn/io/json.h"

namespace weft::train {

class TokenizerFiles;

/// Text as token ids: by a Hugging Face tokenizer.json, or without one, each byte as the token of its value.
///
/// The files are read at once and parsed at first use, so a model whose tokenizer Weft refuses can still be
/// given ids. Copies share their state, and threads may use one at once.
class Tokenizer {
 public:
  static constexpr int64_t kByteCount = 256;
  static constexpr int kNewestEncoding = 2;

  struct Options {
    /// The version of the rules by which files, records and conversations become ids. A run keeps the one
    /// that it began with: see docs/formats.md.
    int encoding = kNewestEncoding;
    /// The model's family, by which transformers may choose the tokenizer's class. By default it is that of
    /// the config.json beside the tokenizer.
    std::string model_type;
  };

  /// For a model with `vocabulary` tokens. `path` is a tokenizer.json, a folder that may have one, or empty.
  explicit Tokenizer(int64_t vocabulary, const nn::Path& path = {});
  Tokenizer(int64_t vocabulary, const nn::Path& path, const Options& options);

  /// A copy that has these special tokens, also in the files that it saves. New ones get ids from `size()`
  /// on, and its `vocabulary` grows to hold them.
  [[nodiscard]] Tokenizer with_special_tokens(std::span<const std::string> tokens) const;

  /// `encode_bare` between `before` and `after`.
  [[nodiscard]] std::vector<int32_t> encode(std::string_view text,
                                            const std::string& origin = "the text") const;
  /// The ids of `text` alone. Unless the tokenizer `is_bytes`, it must be UTF-8. `origin` names it in an
  /// error.
  [[nodiscard]] std::vector<int32_t> encode_bare(std::string_view text,
                                                 const std::string& origin = "the text") const;
  /// The same for a text that goes on from another, and so gets no space before it.
  [[nodiscard]] std::vector<int32_t> encode_continuation(std::string_view text,
                                                         const std::string& origin = "the text") const;
  /// The tokens that the tokenizer puts around every text, such as a beginning token.
  [[nodiscard]] std::span<const int32_t> before() const;
  [[nodiscard]] std::span<const int32_t> after() const;

  /// What `id` decodes to, which need not be whole characters. Nothing, if it is no token's.
  [[nodiscard]] std::string_view bytes(int32_t id) const;
  /// Whether `id` is a marker, such as <|im_end|>.
  [[nodiscard]] bool is_special(int32_t id) const;

  /// Whether each byte is the token of its value.
  [[nodiscard]] bool is_bytes() const;
  /// The model's count of tokens, as it was given.
  [[nodiscard]] int64_t vocabulary() const;
  [[nodiscard]] int encoding() const;
  /// One more than the largest id.
  [[nodiscard]] int64_t size() const;
  /// The `eos_token` of its tokenizer_config.json.
  [[nodiscard]] std::optional<int32_t> end_token() const;
  /// A hash of the vocabulary, without added tokens. It is never 0.
  [[nodiscard]] uint64_t fingerprint() const;

  /// Copies the files that it has, of any form, without reading them as a tokenizer.
  void copy_files(const nn::Path& folder) const;
  /// The same, and if it has none, writes a tokenizer.json that describes the bytes to transformers.
  void save(const nn::Path& folder) const;

 private:
  friend class ChatTemplate;
  friend class TextDecoder;
  struct State;

  [[nodiscard]] const State& loaded() const;
  [[nodiscard]] std::vector<int32_t> encode_text(std::string_view text, bool continues,
                                                 const std::string& origin) const;
  [[nodiscard]] const TokenizerFiles& files() const;
  /// The texts of the tokens that its config names, such as "bos_token".
  [[nodiscard]] const std::map<std::string, std::string>& named_tokens() const;
  [[nodiscard]] bool finds_special_token(std::string_view text) const;

  std::shared_ptr<State> state_;
};

/// Turns ids into valid UTF-8 as they come, with U+FFFD for bytes that are no character.
class TextDecoder {
 public:
  explicit TextDecoder(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  /// The text that `id` completes.
  std::string push(int32_t id);
  /// The text for a last character that was left unfinished.
  std::string finish();

 private:
  Tokenizer tokenizer_;
  bool started_ = false;
  std::string pending_;
};

}  // namespace weft::train
