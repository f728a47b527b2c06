#include "weft/train/data/text_file.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/nn/io/json.h"
#include "weft/train/data/encoder.h"
#include "weft/train/text/cuts.h"

namespace weft::train {
namespace {

bool is_blank(char byte) { return kBlanks.find(byte) != std::string_view::npos; }
bool is_filled(char byte) { return !is_blank(byte); }
bool is_line_end(char byte) { return byte == '\n'; }

}  // namespace

std::vector<JsonRecord> split_lines(std::string_view text, int64_t line) {
  std::vector<JsonRecord> records;
  for (; !text.empty(); ++line) {
    const std::string_view record = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(record.size() + 1, text.size()));
    if (!std::ranges::all_of(record, is_blank)) records.push_back({line, std::string(record)});
  }
  return records;
}

TextFile::TextFile(InputFile& input, const DocumentEncoder& encoder, size_t chunk_bytes)
    : input_(&input),
      encoder_(&encoder),
      chunk_bytes_(chunk_bytes),
      filter_(input.path()),
      form_(find_form()) {
  const size_t first = find(0, is_filled);
  take(buffer_.rfind('\n', first) + 1);
}

bool TextFile::fill() {
  if (is_at_end_) return false;
  const std::string block = input_->read();
  is_at_end_ = block.empty();
  std::string text;
  filter_.push(block, text);
  const size_t filled = text.find_last_not_of(kBlanks) + 1;
  if (filled > 0) {
    buffer_.append(std::exchange(blanks_, "")).append(text, 0, filled);
    has_content_ = true;
  }
  blanks_.append(text, filled);
  if (is_at_end_ && has_content_) buffer_.append(blanks_, 0, blanks_.find('\n')).push_back('\n');
  return true;
}

size_t TextFile::find(size_t from, bool (*is_wanted)(char)) {
  while (true) {
    while (from < buffer_.size() && !is_wanted(buffer_[from])) ++from;
    if (from < buffer_.size() || !fill()) return std::min(from, buffer_.size());
  }
}

std::string TextFile::take(size_t size) {
  std::string front = buffer_.substr(0, size);
  buffer_.erase(0, size);
  line_ += std::ranges::count(front, '\n');
  return front;
}

TextFile::Form TextFile::find_form() {
  const std::string extension = input_->extension();
  const bool is_named_json = extension == ".jsonl" || extension == ".ndjson" || extension == ".json";
  const size_t first = find(0, is_filled);
  const char opening = buffer_[first];
  if (opening == '[' && is_named_json) return Form::json_objects;
  if (opening != '{' && opening != '[') return is_named_json ? Form::json_lines : Form::text;
  const size_t second = find(first + 1, is_filled);
  // A pipe has no name that could say that it holds a list, or indented objects.
  const bool may_hold_objects = extension.empty() && encoder_->tokenizer().encoding() > 1;
  if (opening == '[') {
    if (!may_hold_objects || buffer_[second] != '{') return Form::text;
    const size_t third = find(second + 1, is_filled);
    return buffer_[third] == '"' ? Form::json_objects : Form::text;
  }
  const size_t line_end = find(first, is_line_end);
  if (is_named_json) return second > line_end ? Form::json_objects : Form::json_lines;
  if (may_hold_objects && second > line_end && buffer_[second] == '"') return Form::json_objects;
  const std::string_view line = std::string_view(buffer_).substr(0, line_end);
  if (!nn::Json::is_valid(line)) return Form::text;
  starts_with_other_json_ = !encoder_->is_record(nn::Json::parse(line, input_->path().string()));
  return starts_with_other_json_ ? Form::text : Form::json_lines;
}

void TextFile::note_doubts() const {
  if (form_ != Form::text) return;
  if (starts_with_other_json_) encoder_->note(Finding::json_as_text, input_->path());
  if (input_->extension() == ".csv" || input_->extension() == ".tsv")
    encoder_->note(Finding::table_as_text, input_->path());
}

std::optional<TextChunk> TextFile::next() {
  if (has_given_last_part_) return std::nullopt;
  if (form_ == Form::text) return next_part(encoder_->tokenizer());
  std::vector<JsonRecord> records = next_records();
  if (records.empty()) return std::nullopt;
  return records;
}

TextPart TextFile::next_part(const Tokenizer& tokenizer) {
  std::optional<size_t> cut;
  for (size_t from = chunk_bytes_; !cut; from += chunk_bytes_) {
    while (buffer_.size() < from + chunk_bytes_ + kCutContext + 1 && fill()) continue;
    if (from >= buffer_.size()) break;
    // What is no text has no cuts either, and is refused as soon as it is encoded.
    const bool is_binary = buffer_.find('\0', from - chunk_bytes_) < from;
    cut = is_binary ? from : find_cut(tokenizer, buffer_, from, from + chunk_bytes_);
  }
  TextPart part{.line = line_, .context = context_, .text = take(cut.value_or(buffer_.size()))};
  part.following = start_of(buffer_);
  context_ = context_of(part.text);
  has_given_last_part_ = part.is_last();
  return part;
}

std::vector<JsonRecord> TextFile::next_records() {
  std::vector<JsonRecord> records;
  if (form_ == Form::json_objects) {
    for (size_t size = 0; size < chunk_bytes_; size += records.back().text.size()) {
      std::optional<JsonRecord> record = next_object();
      if (!record) break;
      records.push_back(*std::move(record));
    }
    return records;
  }
  while (records.empty() && (!is_at_end_ || !buffer_.empty())) {
    const int64_t line = line_;
    records = split_lines(take(find(chunk_bytes_, is_line_end) + 1), line);
  }
  return records;
}

/// Finds only where the object ends. The JSON parser judges the rest.
std::optional<JsonRecord> TextFile::next_object() {
  size_t at = 0;
  for (;; ++at) {
    at = find(at, is_filled);
    if (at == buffer_.size() && is_in_list_) refuse(at, "the list of records has no end");
    if (at == buffer_.size()) {
      take(at);
      return std::nullopt;
    }
    if (buffer_[at] == (is_in_list_ ? ']' : '[')) {
      is_in_list_ = !is_in_list_;
    } else if (buffer_[at] != ',') {
      break;
    }
  }
  if (buffer_[at] != '{')
    refuse(at, "a record needs to be an object, not " + nn::Json::quote(buffer_.substr(at, 20)));
  take(at);
  const auto matters = [](char byte) { return byte == '{' || byte == '}' || byte == '"' || byte == '\\'; };
  bool is_in_string = false;
  int64_t depth = 1;
  for (at = 1; depth > 0; ++at) {
    at = find(at, matters);
    if (at == buffer_.size()) break;
    if (buffer_[at] == '"') {
      is_in_string = !is_in_string;
    } else if (buffer_[at] == '\\') {
      ++at;
    } else if (!is_in_string) {
      depth += buffer_[at] == '{' ? 1 : -1;
    }
  }
  return JsonRecord{line_, take(at)};
}

void TextFile::refuse(size_t at, const std::string& problem) const {
  const int64_t line = line_ + std::count(buffer_.data(), buffer_.data() + at, '\n');
  throw FileError(absl::StrCat(input_->path().string(), ":", line, ": ", problem));
}

}  // namespace weft::train
