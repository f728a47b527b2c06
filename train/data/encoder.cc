#include "weft/train/data/encoder.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <set>

#include "weft/dsl/error.h"
#include "weft/train/data/hash.h"
#include "weft/train/text/cuts.h"
#include "weft/train/text/utf8.h"

namespace weft::train {
namespace {

constexpr const char* kNoTextField = "none";

std::vector<int32_t> narrow(const std::vector<int64_t>& values) { return {values.begin(), values.end()}; }

void append(std::vector<int32_t>& ids, std::span<const int32_t> more) {
  ids.insert(ids.end(), more.begin(), more.end());
}

bool starts_with(std::span<const int32_t> ids, std::span<const int32_t> start) {
  return std::ranges::mismatch(start, ids).in1 == start.end();
}

/// Training on the bytes of an archive or a table would run, and learn nothing.
[[noreturn]] void refuse_zero_byte(const std::string& origin) {
  throw FileError(origin +
                  " has zero bytes, so it is neither UTF-8 text nor JSON Lines. If it holds raw ids, " +
                  "give --token-type u16 or u32");
}

bool equals(const nn::Json& field, const char* json) {
  return field.present() && field == nn::Json::parse(json, "");
}

/// By the shapes that version 1 of the encoding lacks.
bool has_other_conversation(const nn::Json& record) {
  return record["conversations"].present() || record["conversation"].is_array() ||
         record["instruction"].present();
}

bool has_preference(const nn::Json& record) {
  return record["chosen"].present() || record["chosen_ids"].present();
}

/// Data for KTO marks the answers to avoid by their `label`.
bool is_unwanted(const nn::Json& record) {
  const nn::Json weight = record["weight"];
  if (weight.present() && !equals(weight, "0") && !equals(weight, "1"))
    weight.refuse("but Weft weights all records alike, so it needs to be 0 or 1");
  return equals(weight, "0") || equals(record["label"], "false") || equals(record["kto_tag"], "false") ||
         (record["completion"].present() && equals(record["label"], "0"));
}

void require_one_for_each_id(const nn::Json& field, size_t count, const char* nouns, size_t ids) {
  if (count != ids)
    field.refuse(
        absl::StrCat("with ", count, " ", nouns, "; it needs one for each of the ", ids, " input_ids"));
}

void apply_mask(const nn::Json& mask, std::vector<int32_t>& labels) {
  // Masks come as numbers or as booleans.
  const std::vector<nn::Json> items = mask.items();
  require_one_for_each_id(mask, items.size(), "items", labels.size());
  const nn::Json yes = nn::Json::parse("true", "");
  const nn::Json no = nn::Json::parse("false", "");
  for (size_t at = 0; at < items.size(); ++at) {
    if (items[at] == no || (items[at] != yes && items[at].integer(0, 1) == 0)) labels[at] = kIgnored;
  }
}

}  // namespace

DocumentEncoder::DocumentEncoder(const Tokenizer& tokenizer, const CorpusReader::Options& options)
    : tokenizer_(tokenizer),
      options_(options),
      vocabulary_(options.vocabulary.value_or(tokenizer.vocabulary())),
      is_version_1_(tokenizer.encoding() == 1) {}

std::optional<int32_t> DocumentEncoder::end_token() const {
  if (options_.end_token) return static_cast<int32_t>(*options_.end_token);
  const std::optional<int32_t> own = tokenizer_.end_token();
  return own && *own < vocabulary_ ? own : std::nullopt;
}

std::optional<uint64_t> DocumentEncoder::dateless_fingerprint() const {
  const std::scoped_lock lock(mutex_);
  return template_ && template_->has_date() ? std::optional(input_hash_.load()) : std::nullopt;
}

void DocumentEncoder::note(Finding finding, const nn::Path& file, int64_t line) const {
  const std::scoped_lock lock(mutex_);
  findings_.add(finding, file, line);
}

Findings DocumentEncoder::findings() const {
  const std::scoped_lock lock(mutex_);
  return findings_;
}

const ChatTemplate& DocumentEncoder::chat_template() const {
  const std::scoped_lock lock(mutex_);
  if (!template_) template_.emplace(tokenizer_);
  return *template_;
}

void DocumentEncoder::begin(std::vector<int32_t>& ids) const {
  const std::span<const int32_t> before = tokenizer_.before();
  if (is_version_1_ || !starts_with(ids, before)) ids.insert(ids.begin(), before.begin(), before.end());
}

void DocumentEncoder::end(std::vector<int32_t>& ids) const {
  const std::span<const int32_t> after = tokenizer_.after();
  const std::optional<int32_t> token = end_token();
  // An end token that is no special token may be any text's last by chance.
  if (!is_version_1_ && !ids.empty() && ids.back() == token && tokenizer_.is_special(*token) &&
      ids.size() > tokenizer_.before().size()) {
    return;
  }
  append(ids, after);
  if (token && (after.empty() || after.back() != *token)) ids.push_back(*token);
}

Documents DocumentEncoder::encode(const TextPart& part, const nn::Path& file) const {
  if (options_.pairs) throw FileError(file.string() + " is text, but preferences need JSON records");
  has_encoded_text_ = true;
  input_hash_ += hash_of(part.text, part.line);
  const auto origin_at = [&](size_t at) {
    if (at == std::string::npos) return file.string();
    return absl::StrCat(file.string(), ":", part.line + std::count(part.text.data(), &part.text[at], '\n'));
  };
  if (const size_t at = part.text.find('\0'); at != std::string::npos) refuse_zero_byte(origin_at(at));
  const std::string origin =
      origin_at(tokenizer_.is_bytes() ? std::string::npos : utf8::find_invalid(part.text));
  Documents documents{.ids = encode_after(tokenizer_, part.context, part.text, origin)};
  if (part.context.empty()) {
    begin(documents.ids);
    documents.running_texts = {0};
  }
  if (part.is_last()) {
    end(documents.ids);
    documents.ends.push_back(std::ssize(documents.ids));
  }
  return documents;
}

Documents DocumentEncoder::encode(std::span<const JsonRecord> records, const nn::Path& file) const {
  Documents documents;
  for (const JsonRecord& record : records) add(record, file, documents);
  return documents;
}

void DocumentEncoder::add(const JsonRecord& source, const nn::Path& file, Documents& documents) const {
  const std::string origin = absl::StrCat(file.string(), ":", source.line);
  input_hash_ += hash_of(source.text, source.line);
  if (source.text.find('\0') != std::string::npos) refuse_zero_byte(origin);
  const Encoded encoded = encode_record(source.text, origin);
  const size_t tokens_before = documents.ids.size();
  std::set<Finding> findings(encoded.findings.begin(), encoded.findings.end());
  if (std::ranges::any_of(encoded.documents, [](const Document& own) { return masks_all(own.labels); })) {
    findings.insert(Finding::no_target);
  } else {
    for (const Document& document : encoded.documents) documents.add(document.ids, document.labels);
  }
  if (options_.keeps_every_record && documents.ids.size() == tokens_before) {
    for (int side = 0; side < (options_.pairs ? 2 : 1); ++side) documents.add(std::array{0}, {});
  }
  for (const Finding finding : findings) note(finding, file, source.line);
}

bool DocumentEncoder::is_record(const nn::Json& object) const {
  return kind_of(object) != Kind::unknown || (!is_version_1_ && has_preference(object));
}

DocumentEncoder::Kind DocumentEncoder::kind_of(const nn::Json& record) const {
  const std::string& field = options_.text_field;
  if (options_.pairs) return has_preference(record) ? Kind::preference : Kind::unknown;
  if (!field.empty() && field != kNoTextField) return record[field].present() ? Kind::text : Kind::unknown;
  if (record["input_ids"].present()) return Kind::ids;
  if (record["messages"].present() || record["completion"].is_array()) return Kind::conversation;
  if (record["completion"].present()) {
    const bool needs_template = record["prompt"].is_array() || record["system"].present();
    return needs_template && !is_version_1_ ? Kind::conversation : Kind::completion;
  }
  if (record["text"].present() && field.empty()) return Kind::text;
  return has_other_conversation(record) && !has_preference(record) && !is_version_1_ ? Kind::conversation
                                                                                     : Kind::unknown;
}

void DocumentEncoder::refuse_kind(const nn::Json& record) const {
  const std::string& field = options_.text_field;
  if (options_.pairs) record.refuse("needs `chosen` and `rejected`, or `chosen_ids` and `rejected_ids`");
  if (!field.empty() && field != kNoTextField) record[field].refuse("needs to be the text, by --text-field");
  if (has_preference(record)) record.refuse("which is a preference: train on those with --objective dpo");
  record.refuse(
      "needs `text` or `input_ids`, `prompt` and `completion`, `messages`, `conversations` or `instruction`; "
      "--text-field names another field with a text");
}

DocumentEncoder::Encoded DocumentEncoder::encode_record(std::string_view text,
                                                        const std::string& origin) const {
  const nn::Json record = nn::Json::parse(text, origin);
  const Kind kind = kind_of(record);
  if (kind == Kind::unknown) refuse_kind(record);
  if (kind == Kind::ids) return {{encode_ids(record)}};
  if (kind == Kind::preference) return encode_preference(record, text, origin);
  has_encoded_text_ = true;
  Encoded encoded;
  if (kind == Kind::text) {
    const std::string field = options_.text_field.empty() ? "text" : options_.text_field;
    std::vector<int32_t>& ids = encoded.documents.emplace_back().ids;
    ids = tokenizer_.encode_bare(record[field].string(), origin);
    begin(ids);
    end(ids);
    if (options_.text_field.empty() && has_other_conversation(record))
      encoded.findings.push_back(Finding::text_beside_conversation);
  } else if (!is_version_1_ && is_unwanted(record)) {
    encoded.findings.push_back(Finding::unwanted);
  } else if (kind == Kind::completion) {
    const std::string prompt = record["prompt"].string();
    encoded.documents.push_back(encode_completion(prompt, record["completion"].string(), origin));
  } else {
    encoded.add(chat_template().example(text, origin, end_token()));
  }
  return encoded;
}

DocumentEncoder::Encoded DocumentEncoder::encode_preference(const nn::Json& record, std::string_view text,
                                                            const std::string& origin) const {
  Encoded encoded;
  if (record["chosen_ids"].present()) {
    for (const char* side : {"chosen_ids", "rejected_ids"}) {
      Document document{.ids = narrow(record["prompt_ids"].integers(0, vocabulary_ - 1))};
      document.labels.assign(document.ids.size(), kIgnored);
      const std::vector<int32_t> answer = narrow(record[side].integers(0, vocabulary_ - 1));
      if (answer.empty()) record[side].refuse("needs at least one id");
      append(document.ids, answer);
      append(document.labels, answer);
      encoded.documents.push_back(std::move(document));
    }
    return encoded;
  }
  has_encoded_text_ = true;
  if (record["prompt"].is_string() && record["chosen"].is_string() && !record["system"].present()) {
    for (const char* side : {"chosen", "rejected"})
      encoded.documents.push_back(
          encode_completion(record["prompt"].string(), record[side].string(), origin));
    if (std::ranges::any_of(encoded.documents, [](const Document& side) { return side.ids.empty(); }))
      return {.findings = {Finding::no_target}};
  } else {
    for (const ChatTemplate::Example& side : chat_template().preference(text, origin, end_token()))
      encoded.add(side);
  }
  return encoded;
}

DocumentEncoder::Document DocumentEncoder::encode_ids(const nn::Json& record) const {
  Document document{.ids = narrow(record["input_ids"].integers(0, vocabulary_ - 1))};
  auto& [ids, labels] = document;
  if (const nn::Json mask = record["attention_mask"];
      mask.present() && std::ranges::count(mask.integers(0, 1), 0) > 0) {
    mask.refuse("but Weft packs documents and takes no padding: drop the masked tokens from the record");
  }
  if (const nn::Json field = record["labels"]; field.present()) {
    labels = narrow(field.integers(kIgnored, vocabulary_ - 1));
    require_one_for_each_id(field, labels.size(), "labels", ids.size());
    const auto negative =
        std::ranges::find_if(labels, [](int32_t label) { return label < 0 && label != kIgnored; });
    if (negative != labels.end())
      field.items()[negative - labels.begin()].refuse("needs to be a token's id, or -100");
  }
  for (const char* name : {"completion_mask", "assistant_masks", "assistant_mask", "loss_mask"}) {
    if (is_version_1_ || !record[name].present()) continue;
    if (labels.empty()) labels = ids;
    apply_mask(record[name], labels);
  }
  return document;
}

DocumentEncoder::Document DocumentEncoder::encode_completion(const std::string& prompt,
                                                             const std::string& completion,
                                                             const std::string& origin) const {
  // The prompt keeps the ids that it has when the model is asked to continue it.
  const std::vector<int32_t> asked = tokenizer_.encode_bare(prompt, origin);
  std::vector<int32_t> ids = tokenizer_.encode_bare(prompt + completion, origin);
  if (!starts_with(ids, asked)) {
    ids = asked;
    append(ids, is_version_1_ ? tokenizer_.encode_bare(completion, origin)
                              : tokenizer_.encode_continuation(completion, origin));
  }
  const size_t answered = ids.size() - asked.size();
  begin(ids);
  const size_t given = ids.size() - answered;
  end(ids);
  std::vector<int32_t> labels = ids;
  std::fill_n(labels.begin(), given, kIgnored);
  return {std::move(ids), std::move(labels)};
}

void DocumentEncoder::Encoded::add(const ChatTemplate::Example& example) {
  std::vector<int32_t> labels(example.ids.size(), kIgnored);
  for (const auto& [begin, stop] : example.answers)
    std::copy(example.ids.begin() + begin, example.ids.begin() + stop, labels.begin() + begin);
  documents.push_back({example.ids, std::move(labels)});
  findings.insert(findings.end(), example.findings.begin(), example.findings.end());
}

}  // namespace weft::train
