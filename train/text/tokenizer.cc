#include "weft/train/text/tokenizer.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/nn/io/files.h"
#include "weft/train/text/byte_level.h"
#include "weft/train/text/pipeline.h"
#include "weft/train/text/utf8.h"

namespace weft::train {
namespace {

/// Tokenizers in forms that Weft does not read.
constexpr std::array kOtherForms = {"tokenizer.model", "vocab.json"};
constexpr std::array kCompanionFiles = {
    "merges.txt",          "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
    "chat_template.jinja", "chat_template.json",    "generation_config.json"};

bool has_file(const nn::Path& folder, const char* name) {
  std::error_code unreadable;
  return !folder.empty() && std::filesystem::exists(folder / name, unreadable);
}

nn::Json read_if_there(const nn::Path& folder, const char* name) {
  return has_file(folder, name) ? nn::Json::read(folder / name) : nn::Json();
}

/// To Hugging Face tokenizers, it is a BPE with no merges that always falls back to bytes.
std::string byte_tokenizer_json() {
  std::string vocabulary;
  for (int byte = 0; byte < Tokenizer::kByteCount; ++byte)
    absl::StrAppendFormat(&vocabulary, R"(%s"%s": %d)", byte == 0 ? "" : ", ", fallback_token(byte), byte);
  return absl::StrCat(R"({
  "version": "1.0",
  "added_tokens": [],
  "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
  "model": {"type": "BPE", "byte_fallback": true, "merges": [], "vocab": {)",
                      vocabulary, "}}\n}\n");
}

/// Without a tokenizer_config.json, transformers would choose a class by the model's family, which may ignore
/// parts of the tokenizer.json.
void name_class(const nn::Path& folder) {
  if (has_file(folder, "tokenizer_config.json")) return;
  nn::write_text(folder / "tokenizer_config.json", "{\"tokenizer_class\": \"PreTrainedTokenizerFast\"}\n");
}

void require_utf8(std::string_view text, const std::string& origin) {
  const size_t at = utf8::find_invalid(text);
  if (at == std::string_view::npos) return;
  throw FileError(absl::StrFormat("%s has the byte 0x%02X, which is not UTF-8 there: save the text as UTF-8",
                                  origin, static_cast<uint8_t>(text[at])));
}

}  // namespace

struct Tokenizer::State {
  int64_t vocabulary = 0;
  nn::Path folder;
  /// Empty without a tokenizer.json.
  nn::Path file;

  std::mutex loading;
  std::atomic<bool> is_loaded = false;
  nn::Json config;
  nn::Json special_tokens;
  std::optional<TokenizerPipeline> pipeline;
  bool is_bytes = false;

  void load() {
    for (const char* name : kOtherForms) {
      if (!file.empty() || !has_file(folder, name)) continue;
      throw FileError(absl::StrCat("Weft reads tokenizer.json, not ", (folder / name).string(),
                                   ": transformers writes one with AutoTokenizer's save_pretrained"));
    }
    config = read_if_there(folder, "tokenizer_config.json");
    special_tokens = read_if_there(folder, "special_tokens_map.json");
    const nn::Json bytes = nn::Json::parse(byte_tokenizer_json(), "the byte tokenizer");
    const nn::Json json = file.empty() ? bytes : nn::Json::read(file);
    pipeline.emplace(json, config);
    // Also after transformers has saved it again.
    is_bytes = json["model"]["vocab"] == bytes["model"]["vocab"] && !json["normalizer"].present() &&
               !json["pre_tokenizer"].present() && std::ssize(pipeline->bytes) == kByteCount;
  }
};

Tokenizer::Tokenizer(int64_t vocabulary, const nn::Path& path) : state_(std::make_shared<State>()) {
  state_->vocabulary = vocabulary;
  std::error_code unreadable;
  if (path.empty() || std::filesystem::is_directory(path, unreadable)) {
    state_->folder = path;
    if (has_file(path, "tokenizer.json")) state_->file = path / "tokenizer.json";
  } else {
    state_->folder = path.has_parent_path() ? path.parent_path() : ".";
    state_->file = path;
  }
}

const Tokenizer::State& Tokenizer::loaded() const {
  if (state_->is_loaded) return *state_;
  const std::scoped_lock lock(state_->loading);
  if (!state_->is_loaded) state_->load();
  state_->is_loaded = true;
  return *state_;
}

std::vector<int32_t> Tokenizer::encode(std::string_view text, const std::string& origin) const {
  std::vector<int32_t> ids = encode_bare(text, origin);
  ids.insert(ids.begin(), before().begin(), before().end());
  ids.insert(ids.end(), after().begin(), after().end());
  return ids;
}

std::vector<int32_t> Tokenizer::encode_bare(std::string_view text, const std::string& origin) const {
  const State& state = loaded();
  std::vector<int32_t> ids;
  if (state.is_bytes) {
    const auto* first = reinterpret_cast<const uint8_t*>(text.data());
    ids.assign(first, first + text.size());
  } else {
    require_utf8(text, origin);
    ids = state.pipeline->encode(text);
  }
  for (const auto& part : {before(), std::span<const int32_t>(ids), after()}) {
    const auto beyond = std::ranges::find_if(part, [&](int32_t id) { return id >= state.vocabulary; });
    if (beyond == part.end()) continue;
    throw ValueError(absl::StrCat(origin, state.is_bytes ? " has the byte " : " has the token ", *beyond,
                                  ", but the model has only ", state.vocabulary,
                                  " tokens: ", state.is_bytes ? "text" : state.file.string(),
                                  " needs a vocabulary of ", size()));
  }
  return ids;
}

std::span<const int32_t> Tokenizer::before() const { return loaded().pipeline->before; }
std::span<const int32_t> Tokenizer::after() const { return loaded().pipeline->after; }

std::string_view Tokenizer::bytes(int32_t id) const {
  return id >= 0 && id < size() ? loaded().pipeline->bytes[id] : std::string_view();
}

bool Tokenizer::is_special(int32_t id) const {
  return id >= 0 && id < size() && loaded().pipeline->is_special[id];
}
bool Tokenizer::is_bytes() const { return loaded().is_bytes; }
int64_t Tokenizer::vocabulary() const { return state_->vocabulary; }
int64_t Tokenizer::size() const { return std::ssize(loaded().pipeline->bytes); }
const nn::Path& Tokenizer::folder() const { return state_->folder; }
const nn::Json& Tokenizer::config() const { return loaded().config; }

std::optional<int32_t> Tokenizer::end_token() const {
  const std::optional<std::string> token = special_token("eos_token");
  return token ? loaded().pipeline->find(*token) : std::nullopt;
}

uint64_t Tokenizer::fingerprint() const {
  const std::string all = absl::StrJoin(loaded().pipeline->model().tokens(), "\xFF");
  return XXH3_64bits(all.data(), all.size()) | 1;
}

std::optional<std::string> Tokenizer::special_token(const std::string& name) const {
  const nn::Json token = config()[name].present() ? config()[name] : loaded().special_tokens[name];
  if (!token.present()) return std::nullopt;
  return (token.is_string() ? token : token["content"]).string();
}

void Tokenizer::copy_files(const nn::Path& folder) const {
  const auto copy = [&](const nn::Path& from, const char* name) {
    nn::StagedFile file(folder / name);
    file.write(nn::MappedFile(from).bytes());
    file.commit();
  };
  const auto copy_if_there = [&](const char* name) {
    if (has_file(state_->folder, name)) copy(state_->folder / name, name);
  };
  std::ranges::for_each(kOtherForms, copy_if_there);
  std::ranges::for_each(kCompanionFiles, copy_if_there);
  if (state_->file.empty()) return;
  copy(state_->file, "tokenizer.json");
  name_class(folder);
}

void Tokenizer::save(const nn::Path& folder) const {
  copy_files(folder);
  const auto is_there = [&](const char* name) { return has_file(state_->folder, name); };
  if (!state_->file.empty() || std::ranges::any_of(kOtherForms, is_there)) return;
  nn::write_text(folder / "tokenizer.json", byte_tokenizer_json());
  name_class(folder);
}

std::string TextDecoder::push(int32_t id) {
  std::string_view bytes = tokenizer_.bytes(id);
  // The space was put before the text, which a beginning token is no part of.
  const bool is_first = !tokenizer_.is_special(id) && !std::exchange(started_, true);
  if (is_first && tokenizer_.loaded().pipeline->drops_first_space && bytes.starts_with(' '))
    bytes.remove_prefix(1);
  return utf8::take_whole(pending_.append(bytes));
}

std::string TextDecoder::finish() {
  return std::exchange(pending_, "").empty() ? "" : std::string(utf8::kReplacement);
}

}  // namespace weft::train
