#include "weft/train/text/tokenizer.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/train/text/byte_level.h"
#include "weft/train/text/pipeline.h"
#include "weft/train/text/utf8.h"

namespace weft::train {
namespace {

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

/// As an item of `added_tokens`, or without the id as one of `added_tokens_decoder`.
std::string added_token_json(const AddedToken& token, bool has_id) {
  const auto word = [](bool flag) { return flag ? "true" : "false"; };
  return absl::StrFormat(
      R"({%s"content": %s, "single_word": %s, "lstrip": %s, "rstrip": %s, "normalized": %s, "special": %s})",
      has_id ? absl::StrCat(R"("id": )", token.id, ", ") : "", nn::Json::quote(token.content),
      word(token.single_word), word(token.strips_left), word(token.strips_right), word(token.is_normalized),
      word(token.is_special));
}

/// Makes `tokens` the added tokens of every file that lists them.
void list_added_tokens(std::vector<AddedToken> tokens, TokenizerFiles& files) {
  // Hugging Face tokenizers numbers them in the order of the list.
  std::ranges::sort(tokens, {}, &AddedToken::id);
  std::vector<std::string> listed;
  std::vector<std::string> numbered;
  for (const AddedToken& token : tokens) {
    listed.push_back(added_token_json(token, /*has_id=*/true));
    numbered.push_back(absl::StrCat("\"", token.id, "\": ", added_token_json(token, /*has_id=*/false)));
  }
  const auto set_field = [&](const char* name, const char* field, const std::string& value) {
    files.set(name, files.json(name).with(field, value).dump());
  };
  set_field(TokenizerFiles::kTokenizer, "added_tokens", "[" + absl::StrJoin(listed, ",") + "]");
  if (files.json(TokenizerFiles::kConfig)["added_tokens_decoder"].present())
    set_field(TokenizerFiles::kConfig, "added_tokens_decoder", "{" + absl::StrJoin(numbered, ",") + "}");
}

void require_utf8(std::string_view text, const std::string& origin) {
  const size_t at = utf8::find_invalid(text);
  if (at == std::string_view::npos) return;
  throw FileError(absl::StrFormat("%s has the byte 0x%02X, which is not UTF-8 there: save the text as UTF-8",
                                  origin, static_cast<uint8_t>(text[at])));
}

}  // namespace

struct Tokenizer::State {
  State(int64_t model_vocabulary, TokenizerFiles own_files, Options given)
      : vocabulary(model_vocabulary), files(std::move(own_files)), options(std::move(given)) {}

  int64_t vocabulary;
  TokenizerFiles files;
  Options options;

  std::mutex loading;
  std::atomic<bool> is_loaded = false;
  std::map<std::string, std::string> named_tokens;
  std::optional<TokenizerPipeline> pipeline;
  bool is_bytes = false;

  void load() {
    const bool has_file = files.has(TokenizerFiles::kTokenizer);
    if (const std::string other = files.other_form(); !has_file && !other.empty()) {
      throw FileError(absl::StrCat("Weft reads tokenizer.json, not ", files.path(other).string(),
                                   ": transformers writes one with AutoTokenizer's save_pretrained"));
    }
    const nn::Json bytes = nn::Json::parse(byte_tokenizer_json(), "the byte tokenizer");
    const nn::Json json = has_file ? files.json(TokenizerFiles::kTokenizer) : bytes;
    // Also after transformers has saved it again.
    const bool has_byte_vocabulary = json["model"]["vocab"] == bytes["model"]["vocab"] &&
                                     !json["normalizer"].present() && !json["pre_tokenizer"].present();
    const TokenizerSettings settings = options.encoding == 1 || has_byte_vocabulary
                                           ? read_plain_tokenizer_settings(json, files)
                                           : read_tokenizer_settings(json, files, options.model_type);
    pipeline.emplace(settings);
    named_tokens = settings.named_tokens;
    is_bytes = has_byte_vocabulary && std::ssize(pipeline->bytes) == kByteCount;
  }
};

Tokenizer::Tokenizer(int64_t vocabulary, const nn::Path& path) : Tokenizer(vocabulary, path, Options()) {}

Tokenizer::Tokenizer(int64_t vocabulary, const nn::Path& path, const Options& options)
    : state_(std::make_shared<State>(vocabulary, TokenizerFiles(path), options)) {
  if (options.encoding < 1 || options.encoding > kNewestEncoding) {
    throw ValueError(absl::StrCat("the data's encoding is of version ", options.encoding,
                                  ", and this Weft has versions 1 to ", kNewestEncoding));
  }
}

Tokenizer Tokenizer::with_special_tokens(std::span<const std::string> tokens) const {
  std::vector<AddedToken> added = loaded().pipeline->added_tokens;
  auto next_id = static_cast<int32_t>(size());
  int64_t grown = vocabulary();
  for (const std::string& token : tokens) {
    if (token.empty()) throw ValueError("a new special token is empty");
    require_utf8(token, "a new special token");
    auto known = std::ranges::find(added, token, &AddedToken::content);
    if (known == added.end()) {
      const std::optional<int32_t> id = loaded().pipeline->find(token);
      known = added.insert(known, {.id = id ? *id : next_id++, .content = token});
    }
    known->is_special = true;
    grown = std::max<int64_t>(grown, known->id + 1);
  }
  TokenizerFiles edited = files();
  if (!edited.has(TokenizerFiles::kTokenizer)) edited.set(TokenizerFiles::kTokenizer, byte_tokenizer_json());
  list_added_tokens(std::move(added), edited);
  Tokenizer copy = *this;
  copy.state_ = std::make_shared<State>(grown, std::move(edited), state_->options);
  return copy;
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
  return encode_text(text, /*continues=*/false, origin);
}

std::vector<int32_t> Tokenizer::encode_continuation(std::string_view text, const std::string& origin) const {
  return encode_text(text, /*continues=*/true, origin);
}

std::vector<int32_t> Tokenizer::encode_text(std::string_view text, bool continues,
                                            const std::string& origin) const {
  const State& state = loaded();
  std::vector<int32_t> ids;
  if (state.is_bytes) {
    const auto* first = reinterpret_cast<const uint8_t*>(text.data());
    ids.assign(first, first + text.size());
  } else {
    require_utf8(text, origin);
    ids = state.pipeline->encode(text, continues);
  }
  for (const auto& part : {before(), std::span<const int32_t>(ids), after()}) {
    const auto beyond = std::ranges::find_if(part, [&](int32_t id) { return id >= state.vocabulary; });
    if (beyond == part.end()) continue;
    throw ValueError(absl::StrCat(
        origin, state.is_bytes ? " has the byte " : " has the token ", *beyond, ", but the model has only ",
        state.vocabulary,
        " tokens: ", state.is_bytes ? "text" : state.files.path(TokenizerFiles::kTokenizer).string(),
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
int Tokenizer::encoding() const { return state_->options.encoding; }
const TokenizerFiles& Tokenizer::files() const { return state_->files; }
const std::map<std::string, std::string>& Tokenizer::named_tokens() const { return loaded().named_tokens; }

bool Tokenizer::finds_special_token(std::string_view text) const {
  return loaded().pipeline->finds_special_token(text);
}

std::optional<int32_t> Tokenizer::end_token() const {
  const auto token = named_tokens().find("eos_token");
  return token == named_tokens().end() ? std::nullopt : loaded().pipeline->find(token->second);
}

uint64_t Tokenizer::fingerprint() const {
  const std::string all = absl::StrJoin(loaded().pipeline->model().tokens(), "\xFF");
  return XXH3_64bits(all.data(), all.size()) | 1;
}

void Tokenizer::copy_files(const nn::Path& folder) const { files().write(folder); }

void Tokenizer::save(const nn::Path& folder) const {
  TokenizerFiles saved = files();
  if (!saved.has(TokenizerFiles::kTokenizer) && saved.other_form().empty())
    saved.set(TokenizerFiles::kTokenizer, byte_tokenizer_json());
  saved.write(folder);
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
