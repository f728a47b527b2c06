#include "weft/train/data/reader.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "weft/dsl/error.h"

namespace weft::train {
namespace {

constexpr std::string_view kBlanks = " \t\n";

std::string_view without_leading_blanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kBlanks), text.size()));
}

bool is_json_lines(std::string_view text, const nn::Path& file) {
  const std::string extension = absl::AsciiStrToLower(file.extension().string());
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") return true;
  text = without_leading_blanks(text);
  const std::string_view line = text.substr(0, text.find('\n'));
  if (!line.starts_with('{') || !nn::Json::is_valid(line)) return false;
  const nn::Json row = nn::Json::parse(line, file.string());
  return row["text"].present() || row["input_ids"].present();
}

/// Training on the bytes of an archive or a table would run, and learn nothing.
void refuse_binary(std::string_view text, const nn::Path& file) {
  if (text.starts_with("\x1F\x8B") || text.starts_with("\x28\xB5\x2F\xFD")) {
    throw FileError(file.string() + " is compressed: unpack it first");
  }
  if (text.find('\0') != std::string_view::npos) {
    throw FileError(file.string() +
                    " has zero bytes, so it is neither text nor JSON Lines. If it holds raw ids, " +
                    "give --token-type u16 or u32");
  }
}

std::vector<int32_t> narrow(const std::vector<int64_t>& values) { return {values.begin(), values.end()}; }

}  // namespace

Corpus CorpusReader::read(std::span<const nn::Path> files) {
  Corpus corpus;
  for (const nn::Path& file : files) {
    if (options_.raw_id_bytes != 0) {
      read_raw_ids(file, corpus);
      continue;
    }
    const std::string text = nn::read_text(file);
    refuse_binary(text, file);
    if (is_json_lines(text, file)) {
      read_json_lines(text, file, corpus);
    } else {
      add_text(text, file.string(), corpus);
    }
  }
  return corpus;
}

void CorpusReader::read_raw_ids(const nn::Path& file, Corpus& corpus) const {
  const nn::MappedFile mapped(file);
  const std::span<const std::byte> bytes = mapped.bytes();
  const auto width = static_cast<size_t>(options_.raw_id_bytes);
  if (width != 2 && width != 4) throw ValueError(absl::StrCat("raw ids have 2 or 4 bytes, not ", width));
  if (bytes.size() % width != 0) {
    throw FileError(absl::StrCat(file.string(), " has ", bytes.size(),
                                 " bytes, which is no whole number of u", 8 * width, " ids"));
  }
  std::vector<int32_t> ids(bytes.size() / width);
  for (size_t i = 0; i < ids.size(); ++i) {
    uint32_t id = 0;
    std::memcpy(&id, &bytes[i * width], width);
    if (id >= options_.vocabulary) {
      throw FileError(absl::StrCat(file.string(), ": the id at byte ", i * width, " is ", id,
                                   ", but the model has only ", options_.vocabulary, " tokens. Are its ids u",
                                   8 * width, "?"));
    }
    ids[i] = static_cast<int32_t>(id);
  }
  corpus.add(ids);
}

void CorpusReader::read_json_lines(std::string_view text, const nn::Path& file, Corpus& corpus) {
  if (without_leading_blanks(text).starts_with('[') && nn::Json::is_valid(text)) {
    // The same rows, saved as one list.
    for (const nn::Json& row : nn::Json::parse(text, file.string()).items())
      add_row(row, file.string(), corpus);
    return;
  }
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (without_leading_blanks(line).empty()) continue;
    const std::string origin = absl::StrCat(file.string(), ":", number);
    add_row(nn::Json::parse(line, origin), origin, corpus);
  }
}

void CorpusReader::add_row(const nn::Json& row, const std::string& origin, Corpus& corpus) {
  if (!row["input_ids"].present()) {
    if (!row["text"].present()) row.refuse("needs `text` or `input_ids`");
    return add_text(row["text"].string(), origin, corpus);
  }
  const int64_t last = options_.vocabulary - 1;
  const std::vector<int32_t> ids = narrow(row["input_ids"].integers(0, last));
  if (const nn::Json mask = row["attention_mask"];
      mask.present() && std::ranges::count(mask.integers(0, 1), 0) > 0) {
    mask.refuse("but Weft packs documents and takes no padding: drop the masked tokens from the row");
  }
  const nn::Json field = row["labels"];
  if (!field.present()) return corpus.add(ids);

  const std::vector<int32_t> labels = narrow(field.integers(kIgnored, last));
  if (labels.size() != ids.size()) {
    field.refuse(absl::StrCat("with ", labels.size(), " labels; it needs one for each of the ", ids.size(),
                              " input_ids"));
  }
  const auto negative =
      std::ranges::find_if(labels, [](int32_t label) { return label < 0 && label != kIgnored; });
  if (negative != labels.end())
    field.items()[negative - labels.begin()].refuse("needs to be a token's id, or -100");
  corpus.add(ids, labels);
}

void CorpusReader::add_text(std::string_view text, const std::string& origin, Corpus& corpus) {
  std::vector<int32_t> ids = tokenizer_->encode(text, origin);
  if (options_.end_token) ids.push_back(static_cast<int32_t>(*options_.end_token));
  corpus.add(ids);
  has_read_text_ = true;
}

}  // namespace weft::train
