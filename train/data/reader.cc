#include "weft/train/data/reader.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/nn/io/files.h"
#include "weft/nn/io/foreign_files.h"
#include "weft/train/data/encoder.h"
#include "weft/train/data/hash.h"
#include "weft/train/data/ordered_tasks.h"
#include "weft/train/data/stream.h"
#include "weft/train/data/token_file.h"

namespace weft::train {
namespace {

constexpr int64_t kTokensAtOnce = 1 << 20;

std::vector<nn::Path> data_files(std::span<const nn::Path> paths) {
  std::vector<nn::Path> files;
  for (const nn::Path& path : paths) {
    const std::vector<nn::Path> own = list_files({&path, 1});
    if (own.empty()) throw FileError(path.string() + " is a folder with no data files");
    files.insert(files.end(), own.begin(), own.end());
  }
  return files;
}

bool is_named_held_out(const nn::Path& name) {
  const auto is_no_letter = [](char byte) { return !absl::ascii_isalpha(byte); };
  std::string words = " " + absl::AsciiStrToLower(name.string()) + " ";
  std::ranges::replace_if(words, is_no_letter, ' ');
  return std::ranges::any_of(std::array{" test ", " valid ", " validation ", " val ", " dev ", " eval "},
                             [&](const char* word) { return absl::StrContains(words, word); });
}

/// A data set's folder usually holds all its splits.
void note_held_out_files(std::span<const nn::Path> paths, const DocumentEncoder& encoder) {
  std::vector<nn::Path> held_out;
  bool has_others = false;
  for (const nn::Path& path : paths) {
    for (const nn::Path& file : list_files({&path, 1})) {
      if (is_named_held_out(file == path ? file.filename() : file.lexically_relative(path))) {
        held_out.push_back(file);
      } else {
        has_others = true;
      }
    }
  }
  if (!has_others) return;
  for (const nn::Path& file : held_out) encoder.note(Finding::held_out_file, file);
}

void encode_file(InputFile& input, const DocumentEncoder& encoder, OrderedTasks<Documents>& tasks) {
  const bool is_small = std::ssize(input.peek()) < kSmallTaskBytes;
  TextFile file(input, encoder);
  file.note_doubts();
  while (std::optional<TextChunk> chunk = file.next()) {
    auto encode = [&encoder, chunk = *std::move(chunk), path = input.path()] {
      return std::visit([&](const auto& content) { return encoder.encode(content, path); }, chunk);
    };
    tasks.add(std::move(encode), is_small);
  }
}

void copy_documents(CorpusPart part, TokenFileWriter& writer) {
  Corpus corpus;
  add_part(corpus, std::move(part));
  for (int64_t begin = 0; begin < corpus.tokens(); begin += kTokensAtOnce) {
    const int64_t end = begin + kTokensAtOnce;
    Documents documents{.ids = corpus.ids(begin, end)};
    if (corpus.has_labels()) documents.labels = corpus.labels(begin, end);
    for (const int64_t boundary : corpus.boundaries(begin, end)) {
      if (boundary > begin && boundary <= end) documents.ends.push_back(boundary - begin);
    }
    writer.add(documents);
  }
}

}  // namespace

CorpusReader::CorpusReader(const Tokenizer& tokenizer, const Options& options)
    : options_(options),
      vocabulary_(options.vocabulary.value_or(tokenizer.vocabulary())),
      encoder_(std::make_shared<DocumentEncoder>(tokenizer, options)) {
  const auto require = [](bool holds, const char* name, int64_t value, const char* needs) {
    if (!holds) throw ValueError(absl::StrCat("CorpusReader: ", name, " is ", value, ", needs ", needs));
  };
  const int64_t end = options.end_token.value_or(0);
  const int width = options.raw_id_bytes;
  require(vocabulary_ >= 1, "vocabulary", vocabulary_, "at least 1");
  require(end >= 0 && end < vocabulary_, "end_token", end, "to be an id of the vocabulary");
  require(width == 0 || width == 2 || width == 4, "raw_id_bytes", width, "0, 2 or 4");
  require(options.block_bytes >= 1, "block_bytes", options.block_bytes, "at least 1");
}

bool CorpusReader::has_read_text() const {
  return encoder_->has_encoded_text() ||
         (files_tokenizer_ != 0 && files_tokenizer_ == encoder_->tokenizer().fingerprint());
}

Findings CorpusReader::findings() const { return encoder_->findings(); }
std::optional<int32_t> CorpusReader::end_token() const { return encoder_->end_token(); }

void CorpusReader::scan(std::span<const nn::Path> paths, const std::function<void(CorpusPart)>& add_ids,
                        const std::function<void(Documents)>& add_documents) {
  OrderedTasks<Documents> tasks(add_documents);
  for (const nn::Path& path : data_files(paths)) {
    InputFile input(path, /*is_raw=*/options_.raw_id_bytes != 0);
    nn::refuse_foreign_file(input.peek(), path);
    const bool is_token_file = TokenFile::starts(input.peek());
    if (is_token_file || options_.raw_id_bytes != 0) {
      if (options_.pairs) throw FileError(path.string() + " holds ids, but preferences need JSON records");
      tasks.finish();
      add_ids(is_token_file ? map_token_file(input) : map_raw_ids(input));
    } else {
      encode_file(input, *encoder_, tasks);
    }
  }
  tasks.finish();
}

CorpusPart CorpusReader::map_token_file(InputFile& input) {
  auto [summary, part] = TokenFile::open(input.map(), input.path().string());
  if (std::cmp_greater(summary.vocabulary, vocabulary_)) {
    throw FileError(absl::StrCat(part.file, " has the id ", summary.vocabulary - 1,
                                 ", but the model has only ", vocabulary_, " tokens"));
  }
  if (summary.tokenizer != 0) {
    // A model that has no tokenizer takes the ids of any one.
    const Tokenizer& own = encoder_->tokenizer();
    const uint64_t expected = own.is_bytes() ? files_tokenizer_ : own.fingerprint();
    if (expected != 0 && expected != summary.tokenizer) {
      throw FileError(absl::StrCat(part.file, " was made with another tokenizer than ",
                                   own.is_bytes() ? "the files before it" : "this model's",
                                   ": write it again with `weft tokenize --model`"));
    }
    files_tokenizer_ = summary.tokenizer;
  }
  part.vocabulary = vocabulary_;
  return part;
}

CorpusPart CorpusReader::map_raw_ids(InputFile& input) const {
  const SharedBytes file = input.map();
  const CorpusPart part{.owner = file.owner,
                        .ids = file.bytes,
                        .id_bytes = options_.raw_id_bytes,
                        .fingerprint = sampled_hash(file.bytes, kHashedBytes, options_.raw_id_bytes),
                        .vocabulary = vocabulary_,
                        .file = input.path().string(),
                        .running_texts = {0}};
  // Reading the first ids checks them, which finds a wrong width or tokenizer before the run starts.
  Corpus alone;
  add_part(alone, part);
  static_cast<void>(alone.ids(0, kTokensAtOnce));
  return part;
}

Corpus CorpusReader::read(std::span<const nn::Path> paths) {
  note_held_out_files(paths, *encoder_);
  Corpus corpus;
  // What is encoded becomes a token file, which moves to disk if it grows large.
  Spill spill;
  std::optional<TokenFileWriter> writer;
  std::vector<int64_t> running_texts;
  const auto end_encoded = [&] {
    if (!writer) return;
    writer->finish(0);
    writer.reset();
    CorpusPart part = TokenFile::open(std::exchange(spill, {}).map(), "the encoded data").part;
    part.fingerprint = encoder_->dateless_fingerprint().value_or(part.fingerprint);
    part.running_texts = std::exchange(running_texts, {});
    add_part(corpus, std::move(part));
  };
  const auto add_ids = [&](CorpusPart part) {
    end_encoded();
    add_part(corpus, std::move(part));
  };
  scan(paths, add_ids, [&](const Documents& documents) {
    if (!writer) writer.emplace([&](std::span<const std::byte> bytes) { spill.write(bytes); }, vocabulary_);
    for (const int64_t start : documents.running_texts) running_texts.push_back(writer->tokens() + start);
    writer->add(documents);
  });
  end_encoded();
  return corpus;
}

std::optional<ShuffledBatches> CorpusReader::stream(std::span<const nn::Path> paths, int64_t seq,
                                                    int64_t batch_rows, uint64_t seed, LongRows long_rows) {
  if (options_.raw_id_bytes != 0 || options_.pairs) return std::nullopt;
  auto files = CorpusStream::open(data_files(paths), encoder_, options_.streamed_bytes, options_.block_bytes);
  if (files == nullptr) return std::nullopt;
  note_held_out_files(paths, *encoder_);
  return ShuffledBatches(std::move(files), PackedRows({}, seq, {.long_rows = long_rows}), batch_rows, seed);
}

CorpusReader::Counts CorpusReader::write(std::span<const nn::Path> paths, const nn::Path& out) {
  note_held_out_files(paths, *encoder_);
  // Listed first, since the output may be staged in one of the folders.
  const std::vector<nn::Path> files = data_files(paths);
  std::error_code is_missing;
  for (const nn::Path& path : files) {
    if (std::filesystem::equivalent(path, out, is_missing))
      throw FileError(out.string() + " is among the files to read, so it cannot be written");
  }
  nn::StagedFile file(out);
  TokenFileWriter writer([&](std::span<const std::byte> bytes) { file.write(bytes); }, vocabulary_);
  scan(
      files, [&](CorpusPart part) { copy_documents(std::move(part), writer); },
      [&](const Documents& documents) { writer.add(documents); });
  const TokenFileSummary summary =
      writer.finish(encoder_->has_encoded_text() ? encoder_->tokenizer().fingerprint() : files_tokenizer_);
  if (summary.tokens == 0)
    throw FileError("the data has no tokens, so " + out.string() + " was not written" +
                    findings().reasons_for_nothing());
  file.commit();
  return {static_cast<int64_t>(summary.documents), static_cast<int64_t>(summary.tokens)};
}

}  // namespace weft::train
