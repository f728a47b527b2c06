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

namespace weft::train {

/// All that a tokenizer.json describes. A part that Weft does not have is refused by name.
class TokenizerPipeline {
 public:
  /// `config` is tokenizer_config.json, which may add tokens, or is absent.
  TokenizerPipeline(const nn::Json& file, const nn::Json& config);

  /// `text` is valid UTF-8. The result lacks `before` and `after`.
  [[nodiscard]] std::vector<int32_t> encode(std::string_view text) const;

  [[nodiscard]] const Bpe& model() const { return model_; }
  [[nodiscard]] std::optional<int32_t> find(const std::string& token) const;

  /// What the post-processor puts around a text.
  std::vector<int32_t> before;
  std::vector<int32_t> after;
  /// By id: the bytes that it decodes to, and whether it is a special token.
  std::vector<std::string> bytes;
  std::vector<bool> is_special;
  /// Whether decoding drops the space that encoding put first.
  bool drops_first_space = false;

 private:
  void add_token(int64_t id, const nn::Json& token);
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
