#include "weft/train/text/pipeline.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "weft/train/text/byte_level.h"
#include "weft/train/text/stages.h"

namespace weft::train {

TokenizerPipeline::TokenizerPipeline(const TokenizerSettings& settings)
    : normalizer_(settings.normalizer),
      pre_tokenizer_(settings.pre_tokenizer),
      model_(settings.model, pre_tokenizer_.is_byte_level()) {
  bytes = model_.tokens();
  is_special.resize(bytes.size());
  for (const nn::Json& decoder : stages(settings.decoder, "decoders")) read_decoder(decoder);
  for (const AddedToken& token : settings.added_tokens) add_token(token, settings.splits_special_tokens);
  for (const nn::Json& processor : stages(settings.post_processor, "processors"))
    read_post_processor(processor);
}

void TokenizerPipeline::add_token(AddedToken token, bool splits_special_tokens) {
  const bool is_named = token.id == AddedToken::kNoId;
  if (is_named && token.content.empty()) return;
  if (is_named) token.id = find(token.content).value_or(static_cast<int32_t>(bytes.size()));
  if (!added_ids_.emplace(token.content, token.id).second) {
    if (is_named) is_special[token.id] = true;
    return;
  }
  added_tokens.push_back(token);
  bytes.resize(std::max<size_t>(bytes.size(), token.id + 1));
  is_special.resize(bytes.size());
  bytes[token.id] = token.content;
  is_special[token.id] = token.is_special;
  if (token.is_special && splits_special_tokens) return;
  if (!token.is_normalized) return raw_tokens_.add(token);
  token.content = normalizer_.apply(token.content);
  normalized_tokens_.add(token);
}

void TokenizerPipeline::read_post_processor(const nn::Json& processor) {
  const std::string type = processor["type"].string();
  // It changes only offsets.
  if (type == "ByteLevel") return;
  if (type != "TemplateProcessing")
    processor["type"].refuse("but Weft has only TemplateProcessing and ByteLevel");
  std::vector<int32_t> first;
  int texts = 0;
  for (const nn::Json& piece : processor["single"].items()) {
    if (piece["Sequence"].present()) {
      ++texts;
      continue;
    }
    const nn::Json token = processor["special_tokens"][piece["SpecialToken"]["id"].string()];
    for (const int64_t id : token["ids"].integers(0, std::ssize(bytes) - 1))
      (texts == 0 ? first : after).push_back(static_cast<int32_t>(id));
  }
  if (texts != 1) processor["single"].refuse("needs to hold the text once");
  before.insert(before.begin(), first.begin(), first.end());
}

/// Each decoder that Weft takes rewrites tokens one by one, so all are decoded here, once.
void TokenizerPipeline::read_decoder(const nn::Json& decoder) {
  const std::string type = decoder["type"].string();
  const auto replace = [&](const std::string& from, const std::string& to) {
    for (std::string& token : bytes) absl::StrReplaceAll({{from, to}}, &token);
  };
  if (type == "ByteLevel") {
    for (std::string& token : bytes) token = from_byte_level(token).value_or(token);
  } else if (type == "ByteFallback") {
    for (std::string& token : bytes) {
      uint32_t byte = 0;
      if (token.size() == 6 && absl::SimpleHexAtoi(token.substr(3, 2), &byte) &&
          token == fallback_token(byte))
        token.assign(1, static_cast<char>(byte));
    }
  } else if (type == "Replace") {
    replace(decoder["pattern"]["String"].string(), decoder["content"].string());
  } else if (type == "Metaspace") {
    replace(decoder["replacement"].string(), " ");
    const nn::Json scheme = decoder["prepend_scheme"];
    drops_first_space =
        scheme.present() ? scheme.string() != "never" : decoder["add_prefix_space"].flag_or(true);
  } else if (type == "Strip") {
    if (decoder["content"].string() != " " || decoder["stop"].integer() != 0)
      decoder.refuse("but Weft strips only a first space");
    drops_first_space = decoder["start"].integer(0, 1) == 1;
  } else if (type != "Fuse") {
    decoder["type"].refuse("but Weft has only ByteLevel, ByteFallback, Replace, Metaspace, Strip and Fuse");
  }
}

std::vector<int32_t> TokenizerPipeline::encode(std::string_view text, bool continues) const {
  using Place = PreTokenizer::Place;
  const Place first_place = continues ? Place::continuation : Place::start;
  std::vector<int32_t> ids;
  const PreTokenizer::Visit add_word = [&](std::string_view word) { model_.encode(word, ids); };
  raw_tokens_.encode(text, ids, [&](std::string_view raw) {
    const bool is_first = raw.data() == text.data();
    const std::string normal = normalizer_.apply(raw, is_first && continues);
    normalized_tokens_.encode(normal, ids, [&](std::string_view part) {
      pre_tokenizer_.split(part, is_first && part.data() == normal.data() ? first_place : Place::after_token,
                           add_word);
    });
  });
  return ids;
}

bool TokenizerPipeline::finds_special_token(std::string_view text) const {
  std::vector<int32_t> ids;
  raw_tokens_.encode(text, ids, [](std::string_view /*between*/) {});
  return std::ranges::any_of(ids, [&](int32_t id) { return is_special[id]; });
}

std::optional<int32_t> TokenizerPipeline::find(const std::string& token) const {
  if (const auto added = added_ids_.find(token); added != added_ids_.end()) return added->second;
  const auto found = std::ranges::find(model_.tokens(), token);
  if (found == model_.tokens().end()) return std::nullopt;
  return static_cast<int32_t>(found - model_.tokens().begin());
}

}  // namespace weft::train
