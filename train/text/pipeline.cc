#include "weft/train/text/pipeline.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

#include "weft/train/text/byte_level.h"
#include "weft/train/text/stages.h"

namespace weft::train {

TokenizerPipeline::TokenizerPipeline(const nn::Json& file, const nn::Json& config)
    : normalizer_(file["normalizer"]),
      pre_tokenizer_(file["pre_tokenizer"]),
      model_(file["model"], pre_tokenizer_.is_byte_level()) {
  bytes = model_.tokens();
  is_special.resize(bytes.size());
  for (const nn::Json& decoder : stages(file["decoder"], "decoders")) read_decoder(decoder);
  if (file["added_tokens"].present()) {
    for (const nn::Json& token : file["added_tokens"].items())
      add_token(token["id"].integer(0, Bpe::kMaxId), token);
  }
  if (const nn::Json more = config["added_tokens_decoder"]; more.present()) {
    for (const std::string& key : more.keys()) {
      uint32_t id = 0;
      if (!absl::SimpleAtoi(key, &id) || id > Bpe::kMaxId) more[key].refuse("but its key is no token's id");
      add_token(id, more[key]);
    }
  }
  for (const nn::Json& processor : stages(file["post_processor"], "processors"))
    read_post_processor(processor);
}

void TokenizerPipeline::add_token(int64_t id, const nn::Json& token) {
  AddedToken added{.id = static_cast<int32_t>(id),
                   .content = token["content"].string(),
                   .single_word = token["single_word"].flag_or(false),
                   .strips_left = token["lstrip"].flag_or(false),
                   .strips_right = token["rstrip"].flag_or(false)};
  if (!added_ids_.emplace(added.content, added.id).second) return;
  bytes.resize(std::max<size_t>(bytes.size(), id + 1));
  is_special.resize(bytes.size());
  bytes[id] = added.content;
  is_special[id] = token["special"].flag_or(false);
  if (!token["normalized"].flag_or(!is_special[id])) return raw_tokens_.add(added);
  added.content = normalizer_.apply(added.content);
  normalized_tokens_.add(added);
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

std::vector<int32_t> TokenizerPipeline::encode(std::string_view text) const {
  std::vector<int32_t> ids;
  const PreTokenizer::Visit add_word = [&](std::string_view word) { model_.encode(word, ids); };
  raw_tokens_.encode(text, ids, [&](std::string_view raw) {
    const std::string normal = normalizer_.apply(raw);
    normalized_tokens_.encode(normal, ids, [&](std::string_view part) {
      pre_tokenizer_.split(part, raw.data() == text.data() && part.data() == normal.data(), add_word);
    });
  });
  return ids;
}

std::optional<int32_t> TokenizerPipeline::find(const std::string& token) const {
  if (const auto added = added_ids_.find(token); added != added_ids_.end()) return added->second;
  const auto found = std::ranges::find(model_.tokens(), token);
  if (found == model_.tokens().end()) return std::nullopt;
  return static_cast<int32_t>(found - model_.tokens().begin());
}

}  // namespace weft::train
