// The rules are those of AutoTokenizer in transformers 5.27.
#include "weft/train/text/tokenizer_settings.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string_view>

#include "weft/train/text/bpe.h"
#include "weft/train/text/stages.h"

namespace weft::train {
namespace {

using nn::Json;

constexpr std::array kStandardNames = {"bos_token", "eos_token", "unk_token", "sep_token",
                                       "pad_token", "cls_token", "mask_token"};

AddedToken read_added_token(int64_t id, const Json& token) {
  const bool is_special = token["special"].flag_or(false);
  return {.id = static_cast<int32_t>(id),
          .content = token["content"].string(),
          .single_word = token["single_word"].flag_or(false),
          .strips_left = token["lstrip"].flag_or(false),
          .strips_right = token["rstrip"].flag_or(false),
          .is_special = is_special,
          .is_normalized = token["normalized"].flag_or(!is_special)};
}

/// A config gives it as its text, or as an object with its options.
AddedToken read_special_token(const Json& token) {
  if (token.is_string()) return {.id = AddedToken::kNoId, .content = token.string(), .is_special = true};
  return read_added_token(AddedToken::kNoId, token.with("special", "true"));
}

void add_listed_tokens(const Json& file, std::vector<AddedToken>& tokens) {
  if (!file["added_tokens"].present()) return;
  for (const Json& token : file["added_tokens"].items())
    tokens.push_back(read_added_token(token["id"].integer(0, Bpe::kMaxId), token));
}

void add_numbered_tokens(const Json& config, std::vector<AddedToken>& tokens) {
  const Json numbered = config["added_tokens_decoder"];
  if (!numbered.present()) return;
  for (const std::string& key : numbered.keys()) {
    uint32_t id = 0;
    if (!absl::SimpleAtoi(key, &id) || id > Bpe::kMaxId) numbered[key].refuse("but its key is no token's id");
    tokens.push_back(read_added_token(id, numbered[key]));
  }
}

TokenizerSettings steps_of(const Json& file) {
  return {.model = file["model"],
          .normalizer = file["normalizer"],
          .pre_tokenizer = file["pre_tokenizer"],
          .post_processor = file["post_processor"],
          .decoder = file["decoder"]};
}

/// Without "Fast" and "Tokenizer" at its end. It is "" where the file's steps are taken as they are.
std::string class_of(const Json& config, const std::string& family) {
  const auto is_among = [&](std::initializer_list<std::string_view> families) {
    return std::ranges::count(families, family) > 0;
  };
  // For these, the family decides whatever the config names.
  if (family == "qwen2") return "Qwen2";
  if (is_among({"qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text"})) return "Qwen3_5";
  if (is_among({"mistral",     "mixtral",    "ministral",        "ministral3",
                "glm",         "glm4",       "glm4_moe",         "glm4_moe_lite",
                "granite",     "granitemoe", "granitemoehybrid", "granitemoeshared",
                "olmo2",       "olmo3",      "flex_olmo",        "phi3",
                "phimoe",      "minimax_m2", "ernie4_5",         "ernie4_5_moe",
                "kimi_linear", "nemotron"})) {
    return "";
  }
  if (config["tokenizer_class"].present()) {
    const std::string name = config["tokenizer_class"].string();
    return name.substr(0, name.rfind("Tokenizer"));
  }
  if (!config.present()) return "";
  if (is_among({"qwen2_moe", "qwen3", "qwen3_moe", "qwen3_next"})) return "Qwen2";
  return family == "qwen3_5_text" ? "Qwen3_5" : is_among({"olmo", "olmoe"}) ? "GPTNeoX" : "";
}

Json step(const std::string& text) { return Json::parse(text, "the tokenizer_class"); }

Json byte_level_step(const Json& config, bool splits_words) {
  return step(absl::StrFormat(R"({"type": "ByteLevel", "add_prefix_space": %s, "use_regex": %s})",
                              config["add_prefix_space"].flag_or(false) ? "true" : "false",
                              splits_words ? "true" : "false"));
}

void use_llama_steps(const Json& config, TokenizerSettings& settings) {
  const bool adds_space = config["add_prefix_space"].flag_or(true);
  const char* scheme = !adds_space ? "never" : config["legacy"].flag_or(false) ? "always" : "first";
  settings.normalizer = {};
  settings.pre_tokenizer = step(absl::StrFormat(
      R"({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "%s", "split": false})", scheme));
  settings.decoder = step(absl::StrFormat(
      R"({"type": "Sequence", "decoders": [%s, {"type": "ByteFallback"}]})", settings.pre_tokenizer.dump()));
  settings.named_tokens = {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
}

void use_qwen_steps(const Json& config, bool joins_marks, TokenizerSettings& settings) {
  const std::string pattern = absl::StrFormat(
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[%1$s]+|\p{N}| ?[^\s%1$s\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
      joins_marks ? R"(\p{L}\p{M})" : R"(\p{L})");
  settings.normalizer = step(R"({"type": "NFC"})");
  settings.pre_tokenizer = step(absl::StrFormat(
      R"({"type": "Sequence", "pretokenizers": [{"type": "Split", "behavior": "Isolated", "pattern": {"Regex": %s}}, %s]})",
      Json::quote(pattern), byte_level_step(config, /*splits_words=*/false).dump()));
  for (const char* name : {"eos_token", "unk_token", "pad_token"})
    settings.named_tokens[name] = "<|endoftext|>";
}

void use_gpt_steps(const Json& config, bool is_neox, TokenizerSettings& settings) {
  settings.normalizer = is_neox ? step(R"({"type": "NFC"})") : Json();
  settings.pre_tokenizer = byte_level_step(config, /*splits_words=*/true);
  for (const char* name : {"bos_token", "eos_token", "unk_token"})
    settings.named_tokens[name] = "<|endoftext|>";
  if (!is_neox) return;
  settings.post_processor = {};
  settings.named_tokens["pad_token"] = "<|padding|>";
}

/// A class that does not fit the vocabulary would lose text, so then the file's steps stay.
void use_steps_of_class(const std::string& name, const Json& config, TokenizerSettings& settings) {
  const std::vector<Json> steps = stages(settings.pre_tokenizer, "pretokenizers");
  if (steps.empty() || steps.back()["type"].string() != "ByteLevel") {
    if (name == "Llama") use_llama_steps(config, settings);
  } else if (name == "Qwen2" || name == "Qwen3_5") {
    use_qwen_steps(config, /*joins_marks=*/name == "Qwen3_5", settings);
  } else if (name == "GPT2" || name == "GPTNeoX") {
    use_gpt_steps(config, /*is_neox=*/name == "GPTNeoX", settings);
  }
}

/// The fields of tokenizer_config.json, and of special_tokens_map.json over them, that give special tokens.
using TokenFields = std::map<std::string, Json>;

void add_token_fields(const Json& file, TokenFields& fields) {
  if (!file.present()) return;
  for (const std::string& key : file.keys()) {
    const bool is_standard = std::ranges::count(kStandardNames, key) > 0;
    if (is_standard || key.ends_with("_special_tokens") || (key.ends_with("_token") && file[key].is_string()))
      fields[key] = file[key];
  }
}

/// In the order in which those that the vocabulary lacks get their ids.
void add_special_tokens(TokenFields fields, TokenizerSettings& settings) {
  const auto add_named = [&](const std::string& name, const Json& token) {
    settings.named_tokens[name] = settings.added_tokens.emplace_back(read_special_token(token)).content;
  };
  for (const char* name : kStandardNames) {
    if (const auto field = fields.extract(name); !field.empty()) {
      settings.named_tokens.erase(name);
      if (field.mapped().present()) add_named(name, field.mapped());
    } else if (const auto usual = settings.named_tokens.find(name); usual != settings.named_tokens.end()) {
      add_named(name, step(Json::quote(usual->second)));
    }
  }
  for (const auto& [name, token] : fields) {
    if (name.ends_with("_token")) add_named(name, token);
  }
  const Json extra = fields["extra_special_tokens"];
  if (extra.present() && !extra.is_array()) {
    for (const std::string& name : extra.keys()) add_named(name, extra[name]);
  }
  const Json unnamed =
      extra.is_array() && !extra.items().empty() ? extra : fields["additional_special_tokens"];
  for (const Json& token : unnamed.is_array() ? unnamed.items() : std::vector<Json>())
    settings.added_tokens.push_back(read_special_token(token));
}

/// Those of added_tokens.json, which is from before tokenizer_config.json listed them.
void add_legacy_tokens(const Json& ids, std::vector<AddedToken>& tokens) {
  for (const std::string& content : ids.present() ? ids.keys() : std::vector<std::string>()) {
    const auto id = static_cast<int32_t>(ids[content].integer(0, Bpe::kMaxId));
    tokens.push_back({.id = id, .content = content, .is_normalized = true});
  }
}

}  // namespace

TokenizerSettings read_tokenizer_settings(const Json& file, const TokenizerFiles& files,
                                          const std::string& model_type) {
  const Json config = files.json(TokenizerFiles::kConfig);
  const std::string family =
      model_type.empty() ? family_of(files.json(TokenizerFiles::kModelConfig)) : model_type;
  TokenizerSettings settings = steps_of(file);
  use_steps_of_class(class_of(config, family), config, settings);
  settings.splits_special_tokens = config["split_special_tokens"].flag_or(false);

  add_numbered_tokens(config, settings.added_tokens);
  add_listed_tokens(file, settings.added_tokens);
  TokenFields fields;
  add_token_fields(config, fields);
  if (!config["added_tokens_decoder"].present()) {
    add_legacy_tokens(files.json("added_tokens.json"), settings.added_tokens);
    add_token_fields(files.json("special_tokens_map.json"), fields);
  }
  add_special_tokens(std::move(fields), settings);
  return settings;
}

TokenizerSettings read_plain_tokenizer_settings(const Json& file, const TokenizerFiles& files) {
  const Json config = files.json(TokenizerFiles::kConfig);
  const Json map = files.json("special_tokens_map.json");
  TokenizerSettings settings = steps_of(file);
  add_listed_tokens(file, settings.added_tokens);
  add_numbered_tokens(config, settings.added_tokens);
  for (const char* name : kStandardNames) {
    const Json token = config[name].present() ? config[name] : map[name];
    if (token.present()) settings.named_tokens[name] = read_special_token(token).content;
  }
  return settings;
}

std::string family_of(const Json& config) {
  const Json adapted = config["weft_adaptation"]["model_type"];
  const Json family = adapted.present() ? adapted : config["model_type"];
  return family.present() ? family.string() : "";
}

}  // namespace weft::train
