#include "weft/train/data/tokenizer.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/nn/io/json.h"

namespace weft::train {
namespace {

constexpr std::array kVocabularyFiles = {"tokenizer.json", "tokenizer.model", "vocab.json"};
constexpr std::array kCompanionFiles = {
    "merges.txt",        "tokenizer_config.json", "special_tokens_map.json",
    "added_tokens.json", "chat_template.jinja",   "generation_config.json"};
constexpr std::string_view kReplacement = "\xEF\xBF\xBD";

bool has_file(const nn::Path& folder, const char* name) {
  std::error_code unreadable;
  return !folder.empty() && std::filesystem::exists(folder / name, unreadable);
}

/// To Hugging Face tokenizers, it is a BPE with no merges that always falls back to bytes.
std::string byte_tokenizer_json() {
  std::string vocabulary;
  for (int byte = 0; byte < Tokenizer::kSize; ++byte) {
    absl::StrAppendFormat(&vocabulary, R"(%s"<0x%02X>": %d)", byte == 0 ? "" : ", ", byte, byte);
  }
  return absl::StrCat(R"({
  "version": "1.0",
  "added_tokens": [],
  "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
  "model": {"type": "BPE", "byte_fallback": true, "merges": [], "vocab": {)",
                      vocabulary, "}}\n}\n");
}

/// Whether a file encodes as the byte tokenizer does, even after transformers has saved it again.
bool describes_bytes(const nn::Path& file) {
  const nn::Json json = nn::Json::read(file);
  const nn::Json own = nn::Json::parse(byte_tokenizer_json(), "the byte tokenizer");
  return json["model"]["vocab"] == own["model"]["vocab"] && json["added_tokens"] == own["added_tokens"] &&
         !json["normalizer"].present() && !json["pre_tokenizer"].present();
}

/// Whether `byte` may follow the start of a character: overlong forms and surrogates are no UTF-8.
bool continues(std::string_view start, uint8_t byte) {
  if (byte < 0x80 || byte > 0xBF) return false;
  if (start == "\xE0") return byte >= 0xA0;
  if (start == "\xED") return byte < 0xA0;
  if (start == "\xF0") return byte >= 0x90;
  return start != "\xF4" || byte < 0x90;
}

}  // namespace

Tokenizer::Tokenizer(int64_t vocabulary, nn::Path folder)
    : vocabulary_(vocabulary), folder_(std::move(folder)) {
  const auto* found =
      std::ranges::find_if(kVocabularyFiles, [&](const char* name) { return has_file(folder_, name); });
  if (found == kVocabularyFiles.end()) return;
  if (found != kVocabularyFiles.begin() || !describes_bytes(folder_ / *found))
    foreign_file_ = folder_ / *found;
}

std::vector<int32_t> Tokenizer::encode(std::string_view text, const std::string& origin) const {
  if (!foreign_file_.empty()) {
    throw ValueError(
        absl::StrCat(origin, " is text, which this model reads through ", foreign_file_.string(),
                     ". Weft has only the byte tokenizer: give this model ids, as `input_ids` in "
                     "JSON Lines or with --token-type"));
  }
  std::vector<int32_t> ids;
  ids.reserve(text.size());
  for (const char character : text) {
    ids.push_back(static_cast<uint8_t>(character));
    if (ids.back() >= vocabulary_) {
      throw ValueError(absl::StrCat(origin, " has the byte ", ids.back(), ", but the model has only ",
                                    vocabulary_, " tokens: text needs a vocabulary of 256"));
    }
  }
  return ids;
}

void Tokenizer::save(const nn::Path& to, bool used) const {
  const auto copy = [&](const char* name) {
    if (!has_file(folder_, name)) return;
    nn::StagedFile file(to / name);
    file.write(nn::MappedFile(folder_ / name).bytes());
    file.commit();
  };
  std::ranges::for_each(kVocabularyFiles, copy);
  std::ranges::for_each(kCompanionFiles, copy);
  if (!used || has_file(to, "tokenizer.json")) return;
  nn::write_text(to / "tokenizer.json", byte_tokenizer_json());
  nn::write_text(to / "tokenizer_config.json", "{\"tokenizer_class\": \"PreTrainedTokenizerFast\"}\n");
}

std::string Utf8Decoder::push(uint8_t byte) {
  if (!pending_.empty() && continues(pending_, byte)) {
    pending_ += static_cast<char>(byte);
    const bool whole = std::cmp_equal(pending_.size(), std::countl_one(static_cast<uint8_t>(pending_[0])));
    return whole ? std::exchange(pending_, "") : "";
  }
  std::string text = finish();
  if (byte < 0x80) {
    text += static_cast<char>(byte);
  } else if (byte >= 0xC2 && byte <= 0xF4) {
    pending_ = static_cast<char>(byte);
  } else {
    text += kReplacement;
  }
  return text;
}

std::string Utf8Decoder::finish() {
  return std::exchange(pending_, "").empty() ? "" : std::string(kReplacement);
}

}  // namespace weft::train
