// What transformers makes of a tokenizer's files. It takes the vocabulary from tokenizer.json, but other
// files add tokens, and some of its tokenizer classes replace the steps around the vocabulary by their own.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/nn/io/json.h"
#include "weft/train/text/added_tokens.h"
#include "weft/train/text/tokenizer_files.h"

namespace weft::train {

struct TokenizerSettings {
  /// As in tokenizer.json.
  nn::Json model;
  nn::Json normalizer;
  nn::Json pre_tokenizer;
  nn::Json post_processor;
  nn::Json decoder;
  /// Of two with the same text, the first counts.
  std::vector<AddedToken> added_tokens;
  /// Such as "bos_token". Chat templates get them as variables.
  std::map<std::string, std::string> named_tokens;
  /// Whether the text of a special token is encoded as any other text.
  bool splits_special_tokens = false;
};

/// `file` is the tokenizer.json. An empty `model_type` means that of the config.json among `files`.
TokenizerSettings read_tokenizer_settings(const nn::Json& file, const TokenizerFiles& files,
                                          const std::string& model_type);

/// By version 1 of the encoding, which takes the file's steps as they are and adds no token by its name.
TokenizerSettings read_plain_tokenizer_settings(const nn::Json& file, const TokenizerFiles& files);

/// The `model_type` of a config.json, or of the family that an adapted model belongs to, or "".
std::string family_of(const nn::Json& config);

}  // namespace weft::train
