#include "weft/train/data/encoder.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "weft/dsl/error.h"
#include "weft/train/data/hash.h"
#include "weft/train/text/cuts.h"
#include "weft/train/text/utf8.h"

namespace weft::train {
namespace {

std::vector<int32_t> narrow(const std::vector<int64_t>& values) { return {values.begin(), values.end()}; }

void append(std::vector<int32_t>& ids, std::span<const int32_t> more) {
  ids.insert(ids.end(), more.begin(), more.end());
}

/// Training on the bytes of an archive or a table would run, and learn nothing.
[[noreturn]] void refuse_zero_byte(const std::string& origin) {
  throw FileError(origin +
                  " has zero bytes, so it is neither UTF-8 text nor JSON Lines. If it holds raw ids, " +
                  "give --token-type u16 or u32");
}

}  // namespace

std::optional<int32_t> DocumentEncoder::end_token() const {
  if (end_token_) return static_cast<int32_t>(*end_token_);
  const std::optional<int32_t> own = tokenizer_.end_token();
  return own && *own < vocabulary_ ? own : std::nullopt;
}

std::optional<uint64_t> DocumentEncoder::dateless_fingerprint() const {
  const std::scoped_lock lock(reading_template_);
  return template_ && template_->has_date() ? std::optional(input_hash_.load()) : std::nullopt;
}

void DocumentEncoder::end(std::vector<int32_t>& ids) const {
  const std::span<const int32_t> after = tokenizer_.after();
  append(ids, after);
  if (const auto token = end_token(); token && (after.empty() || after.back() != *token))
    ids.push_back(*token);
}

Documents DocumentEncoder::encode(const TextPart& part, const nn::Path& file) const {
  has_encoded_text_ = true;
  input_hash_ += hash_of(part.text, part.line);
  const auto origin_at = [&](size_t at) {
    if (at == std::string::npos) return file.string();
    return absl::StrCat(file.string(), ":", part.line + std::count(part.text.data(), &part.text[at], '\n'));
  };
  if (const size_t at = part.text.find('\0'); at != std::string::npos) refuse_zero_byte(origin_at(at));
  const std::string origin =
      origin_at(tokenizer_.is_bytes() ? std::string::npos : utf8::find_invalid(part.text));
  Documents documents;
  if (part.context.empty()) append(documents.ids, tokenizer_.before());
  append(documents.ids, encode_after(tokenizer_, part.context, part.text, origin));
  if (part.is_last()) {
    end(documents.ids);
    documents.ends.push_back(std::ssize(documents.ids));
  }
  return documents;
}

Documents DocumentEncoder::encode(std::span<const Row> rows, const nn::Path& file) const {
  Documents documents;
  for (const Row& row : rows) add(row, file, documents);
  return documents;
}

void DocumentEncoder::add(const Row& source, const nn::Path& file, Documents& documents) const {
  const std::string& text = source.text;
  const std::string origin = absl::StrCat(file.string(), ":", source.line);
  input_hash_ += hash_of(text, source.line);
  if (text.find('\0') != std::string::npos) refuse_zero_byte(origin);
  const nn::Json row = nn::Json::parse(text, origin);
  if (row["input_ids"].present()) return add_ids(row, documents);
  has_encoded_text_ = true;
  if (row["messages"].present() || row["completion"].is_array())
    return add_conversation(text, origin, documents);
  if (row["completion"].present()) return add_completion(row, origin, documents);
  if (!row["text"].present())
    row.refuse("needs `text` or `input_ids`, `prompt` and `completion`, or `messages`");
  std::vector<int32_t> ids(tokenizer_.before().begin(), tokenizer_.before().end());
  append(ids, tokenizer_.encode_bare(row["text"].string(), origin));
  end(ids);
  documents.add(ids);
}

void DocumentEncoder::add_ids(const nn::Json& row, Documents& documents) const {
  const std::vector<int32_t> ids = narrow(row["input_ids"].integers(0, vocabulary_ - 1));
  if (const nn::Json mask = row["attention_mask"];
      mask.present() && std::ranges::count(mask.integers(0, 1), 0) > 0) {
    mask.refuse("but Weft packs documents and takes no padding: drop the masked tokens from the row");
  }
  const nn::Json field = row["labels"];
  if (!field.present()) return documents.add(ids);

  const std::vector<int32_t> labels = narrow(field.integers(kIgnored, vocabulary_ - 1));
  if (labels.size() != ids.size()) {
    field.refuse(absl::StrCat("with ", labels.size(), " labels; it needs one for each of the ", ids.size(),
                              " input_ids"));
  }
  const auto negative =
      std::ranges::find_if(labels, [](int32_t label) { return label < 0 && label != kIgnored; });
  if (negative != labels.end())
    field.items()[negative - labels.begin()].refuse("needs to be a token's id, or -100");
  documents.add(ids, labels);
}

void DocumentEncoder::add_completion(const nn::Json& row, const std::string& origin,
                                     Documents& documents) const {
  const std::string prompt = row["prompt"].string();
  const std::string completion = row["completion"].string();
  // The prompt keeps the ids that it has when the model is asked to continue it.
  const std::vector<int32_t> asked = tokenizer_.encode_bare(prompt, origin);
  std::vector<int32_t> ids = tokenizer_.encode_bare(prompt + completion, origin);
  if (std::ranges::mismatch(asked, ids).in1 != asked.end()) {
    ids = asked;
    append(ids, tokenizer_.encode_bare(completion, origin));
  }
  const std::span<const int32_t> before = tokenizer_.before();
  ids.insert(ids.begin(), before.begin(), before.end());
  end(ids);
  std::vector<int32_t> labels = ids;
  std::fill_n(labels.begin(), before.size() + asked.size(), kIgnored);
  documents.add(ids, labels);
}

void DocumentEncoder::add_conversation(const std::string& text, const std::string& origin,
                                       Documents& documents) const {
  {
    const std::scoped_lock lock(reading_template_);
    if (!template_) template_.emplace(tokenizer_);
  }
  const ChatTemplate::Example example = template_->example(text, origin, end_token());
  std::vector<int32_t> labels(example.ids.size(), kIgnored);
  for (const auto& [begin, stop] : example.answers)
    std::copy(example.ids.begin() + begin, example.ids.begin() + stop, labels.begin() + begin);
  documents.add(example.ids, labels);
}

}  // namespace weft::train
