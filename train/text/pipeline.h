#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/nn/io/json.h"
#include "weft/train/text/added_tokens.h"
#include "weft/train/text/bpe.h"
#include "weft/train/text/normalizer.h"
#include "weft/train/text/pre_tokenizer.h"
#include "weft/train/text/tokenizer_settings.h"

namespace weft::train {

/// The steps from a text to its ids. A part that Weft does not have is refused by name.
class TokenizerPipeline {
 public:
  explicit TokenizerPipeline(const TokenizerSettings& settings);

  /// `text` is valid UTF-8. The result lacks `before` and `after`. If it `continues` another text, no space
  /// is put before it.
  [[nodiscard]] std::vector<int32_t> encode(std::string_view text, bool continues = false) const;
  /// Whether `encode` would find a special token in `text`.
  [[nodiscard]] bool finds_special_token(std::string_view text) const;

  [[nodiscard]] const Bpe& model() const { return model_; }
  [[nodiscard]] std::optional<int32_t> find(const std::string& token) const;

  /// Each once, and with its id.
  std::vector<AddedToken> added_tokens;
  /// What the post-processor puts around a text.
  std::vector<int32_t> before;
  std::vector<int32_t> after;
  /// By id: the bytes that it decodes to, and whether it is a special token.
  std::vector<std::string> bytes;
  std::vector<bool> is_special;
  /// Whether decoding drops the space that encoding put first.
  bool drops_first_space = false;

 private:
  void add_token(AddedToken token, bool splits_special_tokens);
  void read_post_processor(const nn::Json& processor);
  void read_decoder(const nn::Json& decoder);

  Normalizer normalizer_;
  PreTokenizer pre_tokenizer_;
  Bpe model_;
  /// Those that are looked for before normalizing, and after.
  AddedTokens raw_tokens_;
  AddedTokens normalized_tokens_;
  absl::flat_hash_map<std::string, int32_t> added_ids_;
};

}  // namespace weft::train
