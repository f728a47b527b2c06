// Reading data files of every kind.
#include "weft/train/data/reader.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <random>
#include <sstream>

#include "weft/dsl/error.h"
#include "weft/nn/io/files.h"
#include "weft/tests/jit/environment.h"
#include "weft/tests/support/bytes.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/matchers.h"
#include "weft/train/cli/commands.h"
#include "weft/train/data/spill.h"

namespace weft::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using train::Corpus;
using train::CorpusReader;
using train::kIgnored;
using train::Tokenizer;
using namespace std::string_literals;

Corpus read(const std::string& name, const std::string& content,
            const CorpusReader::Options& options = {.vocabulary = 200, .end_token = 1}) {
  const TemporaryFolder folder;
  nn::write_text(folder / name, content);
  const Tokenizer tokenizer(options.vocabulary.value());
  return CorpusReader(tokenizer, options).read(std::array{folder / name});
}

TEST(Reader, TextIsOneDocumentWithTheEndToken) {
  const Corpus corpus = read("a.txt", "a\r\n\r\n{}");
  EXPECT_THAT(corpus.ids(), ElementsAre('a', '\n', '\n', '{', '}', '\n', 1));
  EXPECT_THAT(corpus.boundaries(), ElementsAre(0, 7));
}

/// `text`, which lacks its last newline, with the ends that a file may give it.
std::vector<std::string> with_untidy_ends(const std::string& text) {
  const std::string many = repeated("\n", 70'000);
  return {text, text + "\r", text + "\n \t", "\xEF\xBB\xBF\r\n \r\n" + text + "\r\n\r\n\t\r\n",
          many + text + many};
}

TEST(Reader, BlankLinesAroundATextAndItsLastNewlineChangeNothing) {
  for (const std::string& content : with_untidy_ends(" a\n\nb "))
    EXPECT_THAT(read("a.txt", content).ids(), ElementsAre(' ', 'a', '\n', '\n', 'b', ' ', '\n', 1));
  EXPECT_THAT(read("a.txt", "\n \n").ids(), ElementsAre(1));
  EXPECT_THAT(message_of<FileError>([] { read("a.txt", "\n\na\0"s); }), HasSubstr("a.txt:3 "));
}

TEST(Reader, OptionsThatDoNotFitAreRefused) {
  EXPECT_THAT(message_of<ValueError>([] { read("a", "a", {.vocabulary = 200, .end_token = 65'537}); }),
              HasSubstr("end_token is 65537"));
  EXPECT_THAT(message_of<ValueError>([] { read("a", "a", {.vocabulary = 200, .raw_id_bytes = 3}); }),
              HasSubstr("raw_id_bytes is 3"));
  const TemporaryFolder folder;
  nn::write_text(folder / "a", "a");
  CorpusReader smaller(Tokenizer(256), {.vocabulary = 97});
  EXPECT_THAT(message_of<ValueError>([&] { smaller.read(std::array{folder / "a"}); }),
              HasSubstr("the id 97"));
}

TEST(Reader, JsonLinesReadAlikeHoweverTheyWereSaved) {
  const std::string text = R"({"text": "ab"})";
  const std::string labelled = R"({"input_ids": [5, 6], "labels": [-100, 7]})";
  const std::string ids = R"({"input_ids": [8, 9]})";
  const std::vector<std::pair<std::string, std::string>> files = {
      {"a.jsonl", text + "\n" + labelled + "\n" + ids + "\n"},
      {"a.JSONL", "\xEF\xBB\xBF\r\n" + text + "\r\n \t\r\n" + labelled + "\r\n" + ids},
      {"no-extension",
       text + "\n" + labelled + "\n" + R"({"id": 3, "labels": null, "input_ids": [8.0, 9e0]})"},
      {"list.json", "[\n" + text + ",\n" + labelled + ",\n" + ids + "\n]"}};
  for (const auto& [name, content] : files) {
    const Corpus corpus = read(name, content);
    EXPECT_THAT(corpus.ids(), ElementsAre('a', 'b', 1, 5, 6, 8, 9)) << name;
    EXPECT_THAT(corpus.labels(), ElementsAre('a', 'b', 1, kIgnored, 7, 8, 9)) << name;
    EXPECT_THAT(corpus.boundaries(), ElementsAre(0, 3, 5, 7)) << name;
  }
}

TEST(Reader, AFaultyRowIsNamedByFileLineAndValue) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"input_ids": [1, 200]})", "a.jsonl:3: input_ids[1] is 200"},
      {R"({"input_ids": [1, 2.5]})", "a.jsonl:3: input_ids[1] is 2.5"},
      {R"({"input_ids": "1 2"})", "a.jsonl:3: input_ids is \"1 2\""},
      {R"({"input_ids": [1, 2], "labels": [1]})", "a.jsonl:3: labels is [1], with 1 labels"},
      {R"({"input_ids": [1, 2], "labels": [1, -1]})", "a.jsonl:3: labels[1] is -1"},
      {R"({"input_ids": [1, 0], "attention_mask": [1, 0]})", "a.jsonl:3: attention_mask is [1,0]"},
      {R"({"content": "hello"})", "needs `text` or `input_ids`"},
      {R"({"text": 5})", "a.jsonl:3: text is 5"},
      {R"({"text": "cut)", "a.jsonl:3: not valid JSON"},
      {R"({"a": NaN})", R"(not valid JSON near "{\"a\": NaN}")"},
      {R"({"text": "€"})", "a.jsonl:3 has the byte 226"}};
  for (const auto& [line, cause] : cases) {
    const std::string content = "{\"text\": \"a\"}\n\n" + line;
    EXPECT_THAT(message_of<UserError>([&] { read("a.jsonl", content); }), HasSubstr(cause));
  }
}

TEST(Reader, RawIdsAreUsedAsGiven) {
  const std::string bytes = "\x05\x01\0\0\x07\0\0\0"s;
  const auto as = [](int width) {
    return CorpusReader::Options{.vocabulary = 300, .end_token = 1, .raw_id_bytes = width};
  };
  EXPECT_THAT(read("a.bin", bytes, as(2)).ids(), ElementsAre(261, 0, 7, 0));
  EXPECT_THAT(read("a.bin", bytes, as(4)).ids(), ElementsAre(261, 7));
  EXPECT_THAT(message_of<FileError>([&] { read("a.bin", bytes + "x", as(2)); }), HasSubstr("9 bytes"));
  EXPECT_THAT(message_of<FileError>([&] { read("a.bin", bytes + "xx", as(2)); }),
              HasSubstr("byte 8 is 30840"));
  EXPECT_THAT(message_of<FileError>([&] { read("a.bin", bytes); }), HasSubstr("--token-type"));
}

TEST(Reader, ForeignFilesAreRecognised) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"PAR1\x15\x04", "Parquet"},
      {"\x80\x04\x95\x10\0"s, "pickle"},
      {"PK\x03\x04", "torch.save"},
      {"GGUF\x03\0\0\0"s, "GGUF"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"}};
  for (const auto& [content, cause] : cases)
    EXPECT_THAT(message_of<FileError>([&] { read("data", content); }), HasSubstr(cause));
}

std::string prose(size_t bytes, const std::string& line_end = "\n") {
  const std::array<std::string, 9> words = {" the", " fox", "é", "  ", line_end, line_end, "12", ".", "你好"};
  std::mt19937 random(1);
  std::string text;
  for (size_t word = 0; word < bytes / 3; ++word) text += words.at(random() % words.size());
  return "A" + text + "." + line_end;
}

TEST(Reader, CompressedFilesReadLikePlainOnesUnlessCutShort) {
  const std::string text = prose(200'000, "\r\n");
  const CorpusReader::Options options{.vocabulary = 256};
  const std::vector<int32_t> expected = read("a.txt", prose(200'000), options).ids();
  for (const auto pack : {gzip, zstd}) {
    const std::string packed = pack(text.substr(0, 70'001)) + pack(text.substr(70'001));
    EXPECT_EQ(read("a", packed, options).ids(), expected);
    EXPECT_THAT(message_of<FileError>([&] { read("a", packed.substr(0, packed.size() - 1), options); }),
                HasSubstr("cut short"));
    EXPECT_THAT(message_of<FileError>([&] { read("a", packed + "and more", options); }),
                HasSubstr("damaged"));
    EXPECT_THAT(read("a.json.gz", pack(R"([{"text": "}\""}])")).ids(), ElementsAre('}', '"', 1));
    EXPECT_THAT(read("a.gz", pack("\x05\0"s), {.vocabulary = 9, .raw_id_bytes = 2}).ids(), ElementsAre(5));
  }
}

TEST(Reader, Utf16IsConvertedAcrossBlocks) {
  std::string wide = "\xFF\xFE";
  std::string text;
  for (int line = 0; line < 30'000; ++line) {
    wide += "\x3D\xD8\0\xDE\r\0\n\0a\0"s;
    text += "😀\na";
  }
  EXPECT_EQ(read("a.txt", wide, {.vocabulary = 256}).ids(), Tokenizer(256).encode(text + "\n"));
}

class Files : public testing::Test {
 protected:
  nn::Path file(const std::string& name, const std::string& content) {
    nn::create_folder((folder_ / name).parent_path());
    nn::write_text(folder_ / name, content);
    return folder_ / name;
  }

  TemporaryFolder folder_;
  Tokenizer tokenizer_{1000, test_data("text/characters.json")};
  CorpusReader::Options options_{.vocabulary = 1000, .end_token = 2, .streamed_bytes = 0, .block_bytes = 64};
  CorpusReader reader_{tokenizer_, options_};
};

TEST_F(Files, AFolderIsItsFilesInOrder) {
  for (const char* name : {"d/b/1.txt", "d/a.txt", "d/c.txt", "d/.hidden", "d/README.md"})
    file(name, {name[2]});
  CorpusReader bytes(Tokenizer(256));
  EXPECT_THAT(bytes.read(std::array{folder_ / "d", file("e", "e")}).ids(),
              testing::ElementsAreArray("a\nb\nc\ne\n"s));
  nn::create_folder(folder_ / "none");
  EXPECT_THAT(message_of<FileError>([&] { bytes.read(std::array{folder_ / "none"}); }),
              HasSubstr("no data files"));
}

TEST_F(Files, ACompletionIsTrainedOnAndItsPromptIsNot) {
  const Corpus bytes = read("a.jsonl", R"({"prompt": "ab", "completion": "c"})");
  EXPECT_THAT(bytes.ids(), ElementsAre('a', 'b', 'c', 1));
  EXPECT_THAT(bytes.labels(), ElementsAre(kIgnored, kIgnored, 'c', 1));

  const Corpus corpus =
      reader_.read(std::array{file("a.jsonl", R"({"prompt": "the", "completion": " fox"})")});
  std::vector<int32_t> expected = tokenizer_.encode("the fox", "");
  expected.push_back(2);
  EXPECT_EQ(corpus.ids(), expected);
  std::fill_n(expected.begin(), tokenizer_.encode("the", "").size(), kIgnored);
  EXPECT_EQ(corpus.labels(), expected);
}

TEST_F(Files, ConversationsKeepTheirFingerprintOnAnotherDay) {
  file("chat_template.jinja", "{{ strftime_now('%Y') }}{% for m in messages %}{{ m.content }};{% endfor %}");
  const auto on = [&](const char* time, const std::string& answer) {
    const ScopedVariable date("SOURCE_DATE_EPOCH", time);
    const std::string row =
        R"({"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": ")";
    return CorpusReader(Tokenizer(256, folder_.path()), {.end_token = ';'})
        .read(std::array{file("a.jsonl", row + answer + "\"}]}")});
  };
  const Corpus corpus = on("100000", "a");
  EXPECT_THAT(corpus.ids(), testing::ElementsAreArray("1970q;a;"s));
  EXPECT_THAT(corpus.labels(5), ElementsAre(kIgnored, 'a', ';'));
  EXPECT_EQ(corpus.fingerprint(), on("40000000", "a").fingerprint());
  EXPECT_NE(corpus.fingerprint(), on("100000", "b").fingerprint());
}

TEST_F(Files, ALongTextHasTheIdsOfTheWholeAndItsFaultHasALine) {
  const std::string text = prose(400'000);
  std::vector<int32_t> expected = tokenizer_.encode(text, "");
  expected.push_back(2);
  const Corpus corpus = reader_.read(std::array{file("a.txt", text)});
  EXPECT_EQ(corpus.ids(), expected);
  EXPECT_THAT(corpus.boundaries(), ElementsAre(0, std::ssize(expected)));
  EXPECT_THAT(
      message_of<FileError>([&] { reader_.read(std::array{file("a.txt", text + "\xE9 ")}); }),
      HasSubstr("a.txt:" + std::to_string(std::ranges::count(text, '\n') + 1) + " has the byte 0xE9"));
}

TEST_F(Files, ATokenFileHoldsWhatItsSourcesDo) {
  const std::array sources = {file("a.txt", "the fox"),
                              file("b.jsonl", R"({"prompt": "the", "completion": " fox"})"),
                              file("c.txt", "lazy")};
  const Corpus direct = reader_.read(sources);
  const CorpusReader::Counts counts = reader_.write(sources, folder_ / "all");
  EXPECT_EQ(counts.documents, 3);
  EXPECT_EQ(counts.tokens, direct.tokens());
  EXPECT_EQ(reader_.read(std::array{folder_ / "all"}).fingerprint(), direct.fingerprint());
  EXPECT_NE(reader_.read(std::span(sources).first(2)).fingerprint(), direct.fingerprint());
  reader_.write(std::array{folder_ / "all"}, folder_ / "copy");
  for (const char* name : {"all", "copy"}) {
    const Corpus mapped = reader_.read(std::array{folder_ / name});
    EXPECT_EQ(mapped.ids(), direct.ids());
    EXPECT_EQ(mapped.labels(), direct.labels());
    EXPECT_EQ(mapped.boundaries(), direct.boundaries());
  }
  CorpusReader other(Tokenizer(1000, test_data("text/bytes.json")), options_);
  EXPECT_THAT(message_of<FileError>([&] { other.read(std::array{folder_ / "copy"}); }),
              HasSubstr("another tokenizer"));
  EXPECT_THAT(message_of<FileError>([&] { reader_.write(sources, sources[0]); }),
              HasSubstr("among the files"));
}

TEST(Reader, AStoredTokenFileOfVersionOneIsRead) {
  std::string stored = bytes_of(test_data("text/version-1.tokens"));
  const Corpus corpus = read("a", stored);
  EXPECT_THAT(corpus.ids(), ElementsAre('a', 'b', 'c', 5, 199));
  EXPECT_THAT(corpus.labels(), ElementsAre('a', 'b', 'c', kIgnored, 7));
  EXPECT_THAT(corpus.boundaries(), ElementsAre(0, 3, 5));
  EXPECT_THAT(message_of<FileError>([&] { read("a", stored, {.vocabulary = 199}); }),
              HasSubstr("has the id 199"));
  EXPECT_THAT(message_of<FileError>([&] { read("a", stored.substr(0, stored.size() - 8)); }),
              HasSubstr("cut short"));
  stored[8] = 2;
  EXPECT_THAT(message_of<FileError>([&] { read("a", stored); }), HasSubstr("version 2"));
}

/// How often each id has each target, until there are `targets`.
std::map<std::pair<int32_t, int32_t>, int> count_pairs(train::ShuffledBatches& batches, int64_t targets) {
  std::map<std::pair<int32_t, int32_t>, int> counts;
  while (targets > 0) {
    const train::Batch batch = batches.next();
    targets -= batch.targets();
    for (int64_t at = 0; at < batch.tokens(); ++at) {
      if (batch.labels[at] != kIgnored) ++counts[{batch.ids[at], batch.labels[at]}];
    }
  }
  return counts;
}

/// Rows of the ids `first` and a serial number, each longer than a block of these tests.
std::string numbered_rows(int first, int count) {
  std::string rows;
  for (int row = 0; row < count; ++row)
    rows += absl::StrFormat("{\"input_ids\": [%d, %3d], \"other\": \"%40s\"}\r\n", first, row, "ignored");
  return rows;
}

std::string unchanged(const std::string& text) { return text; }

/// Its files are stored in one way: plain ones are scattered, and compressed ones interleaved.
class Streams : public Files, public testing::WithParamInterface<std::string> {
 protected:
  nn::Path stored(const std::string& name, const std::string& content) {
    return file(name, (GetParam() == "gzip" ? gzip : GetParam() == "zstd" ? zstd : unchanged)(content));
  }

  train::ShuffledBatches stream(const nn::Path& path, int64_t batch_rows, uint64_t seed = 0) {
    return CorpusReader(tokenizer_, options_).stream(std::array{path}, /*seq=*/2, batch_rows, seed).value();
  }
};

INSTANTIATE_TEST_SUITE_P(Stored, Streams, testing::Values("plain", "gzip", "zstd"),
                         [](const auto& info) { return info.param; });

TEST_P(Streams, EachPassHasEveryTargetOnce) {
  std::string rows = "\xEF\xBB\xBF";
  for (int row = 0; row < 300; ++row) rows += "{\"text\": \"" + std::string(row % 100, 'a') + " fox\"}\r\n";
  const std::array files = {stored("a.txt", prose(20'000, "\r\n") + std::string(300, 'a')),
                            stored("b.txt", ""), file("c.jsonl", rows)};
  for (const Tokenizer& tokenizer :
       {tokenizer_, Tokenizer(1000, test_data("text/bytes.json")), Tokenizer(256)}) {
    CorpusReader reader(tokenizer, options_);
    const train::PackedRows rows_read(reader.read(files), 16);
    train::ShuffledBatches whole(rows_read, rows_read.size(), 0);
    const int64_t targets = whole.next().targets();
    const auto expected = count_pairs(whole, targets);
    train::ShuffledBatches streamed = reader.stream(files, 16, 7, 0).value();
    for (const int pass : {1, 2}) EXPECT_EQ(count_pairs(streamed, targets), expected) << "pass " << pass;
  }
}

TEST_P(Streams, BlankLinesAroundATextAndItsLastNewlineChangeNoBatch) {
  const std::string text = prose(1000) + "end ";
  const train::Batch clean = stream(stored("a.txt", text + "\n"), 10'000).next();
  for (const std::string& content : with_untidy_ends(text)) {
    const train::Batch batch = stream(stored("a.txt", content), 10'000).next();
    EXPECT_EQ(batch.ids, clean.ids);
    EXPECT_EQ(batch.labels, clean.labels);
  }
}

TEST_P(Streams, FilesAreMixedInProportionFromTheStartToTheEnd) {
  // Noise makes the stored sizes follow the content.
  std::mt19937 random(1);
  for (const auto& [id, count] : {std::pair{3, 1536}, std::pair{4, 512}}) {
    std::string rows;
    for (int row = 0; row < count; ++row)
      rows += absl::StrFormat("{\"input_ids\": [%d, 0], \"noise\": \"%040d\"}\n", id, random());
    stored(absl::StrFormat("d/%d.jsonl", id), rows);
  }
  train::ShuffledBatches batches = stream(folder_ / "d", 512);
  // Four standard errors of a random draw.
  for (int step = 0; step < 4; ++step)
    EXPECT_NEAR(std::ranges::count(batches.next().ids, 4), 128, 4 * std::sqrt(512 * 0.25 * 0.75)) << step;
}

TEST_P(Streams, SeekingGivesTheBatchOfAnyStepAndTheSeedDecidesTheOrder) {
  for (int shard = 0; shard < 70; ++shard)
    stored(absl::StrFormat("d/%d.jsonl", shard), numbered_rows(shard, 14));
  train::ShuffledBatches in_turn = stream(folder_ / "d", 400);
  std::vector<train::Batch> batches;
  for (int step = 0; step < 5; ++step) {
    batches.push_back(in_turn.next());
    EXPECT_EQ(batches.back().row_count(), step == 2 ? 70 * 14 - 800 : 400);
  }
  EXPECT_NE(batches[0].ids, batches[3].ids);
  EXPECT_NE(stream(folder_ / "d", 400, /*seed=*/1).next().ids, batches[0].ids);

  const ScopedVariable threads("WEFT_CPU_THREADS", "1");
  train::ShuffledBatches sought = stream(folder_ / "d", 400);
  EXPECT_EQ(sought.fingerprint(), in_turn.fingerprint());
  for (const int step : {2, 4, 0, 3}) {
    sought.seek(step);
    EXPECT_EQ(sought.next().ids, batches[step].ids) << step;
  }
  stored("d/69.jsonl", numbered_rows(70, 14));
  EXPECT_NE(stream(folder_ / "d", 400).fingerprint(), in_turn.fingerprint());
}

TEST_P(Streams, AFaultyRowIsNamedAndMayBeLeftOut) {
  const nn::Path faulty = stored("a.jsonl", "\n" + numbered_rows(1, 999) + "{\"text\": 5}");
  EXPECT_THAT(message_of<FileError>([&] { stream(faulty, 2000).next(); }),
              HasSubstr("a.jsonl:1001: text is 5"));
  // With this seed the fault does not lie in the first window.
  train::ShuffledBatches tolerant = stream(faulty, 2000, /*seed=*/0);
  std::vector<std::string> faults;
  tolerant.skip_faults([&](const std::string& message) { faults.push_back(message); });
  EXPECT_EQ(tolerant.next().row_count(), 999);
  EXPECT_THAT(faults, ElementsAre(HasSubstr("a.jsonl:1001")));
}

TEST_P(Streams, LinesAreCountedFarIntoAFile) {
  // Some CRLF lies across each place where the count is kept.
  options_.block_bytes = 100'000;
  const nn::Path path = stored("a.jsonl", "{\"text\": \"\"} " + repeated("\r\n", 1'200'000) + "x");
  EXPECT_THAT(message_of<FileError>([&] { stream(path, 1); }), HasSubstr("a.jsonl:1200001:"));
}

TEST_F(Files, AStreamGoesOnAfterAZeroByteAndAfterAFileThatIsCutShort) {
  options_ = {.vocabulary = 256, .streamed_bytes = 0, .block_bytes = 1000};
  const std::string start(600'000, 'a');
  const std::string packed = gzip(start + start);
  // Only the start of a corpus is unpacked beforehand, and these lie after it.
  file("d/1.gz", gzip(repeated("\n", 33 << 20)));
  file("d/2.gz", packed.substr(0, packed.size() - 1));
  file("d/3.gz", gzip(start + '\0' + start + "z"));
  auto batches =
      CorpusReader(Tokenizer(256), options_).stream(std::array{folder_ / "d"}, 1000, 10'000, 0).value();
  std::vector<std::string> faults;
  batches.skip_faults([&](const std::string& message) { faults.push_back(message); });
  EXPECT_THAT(batches.next().labels, testing::Contains('z'));
  EXPECT_THAT(faults, testing::UnorderedElementsAre(HasSubstr("2.gz is cut short"),
                                                    HasSubstr("3.gz:1 has zero bytes")));
}

TEST_F(Files, WhatIsStreamedDependsOnTheContentsSize) {
  const auto streams = [&](const std::string& content, int64_t least) {
    options_.streamed_bytes = least;
    return CorpusReader(tokenizer_, options_)
        .stream(std::array{file("a.json", content)}, 2, 1, 0)
        .has_value();
  };
  const std::string rows = numbered_rows(1, 100);
  const int64_t size = std::ssize(rows);
  EXPECT_TRUE(streams(rows, size));
  EXPECT_FALSE(streams(rows, size + 1));
  for (const std::string& unsplit : {gzip(rows), zstd(rows), "[" + rows + "]"}) {
    EXPECT_TRUE(streams(unsplit, size / 4));
    EXPECT_FALSE(streams(unsplit, size / 4 + 1));
  }
  EXPECT_FALSE(streams(bytes_of(test_data("text/version-1.tokens")), 0));
}

TEST_F(Files, TheProgramGivesOneLossForATextAndItsTokenFile) {
  const auto weft = [](const std::vector<std::string>& words, int status = 0) {
    std::ostringstream results;
    std::ostringstream notes;
    EXPECT_EQ(train::run_program(words, {results, notes}), status) << notes.str();
    return status == 0 ? results.str() : notes.str();
  };
  const nn::Path model = file(
      "config.json", nn::Json::read(test_data("qwen3_moe/config.json")).with("vocab_size", "1000").dump());
  const nn::Path text = file("a.txt", "The quick brown fox");
  const nn::Path tokenizer = test_data("text/characters.json");
  const auto tokenize = [&](const nn::Path& out, int status) {
    return weft({"tokenize", "--model", model, "--tokenizer", tokenizer, "--data", text, "--out", out},
                status);
  };
  const auto eval = [&](const nn::Path& data) {
    return weft({"eval", "--model", model, "--device", "cpu", "--tokenizer", tokenizer, "--data", data});
  };
  const int64_t tokens = nn::Json::parse(tokenize(folder_ / "a.tokens", 0), "")["tokens"].integer();
  const std::string result = eval(text);
  EXPECT_EQ(nn::Json::parse(result, "")["tokens"].integer(), tokens - 1);
  EXPECT_EQ(eval(folder_ / "a.tokens"), result);
  tokenize(folder_ / "a.tokens", 0);
  EXPECT_THAT(tokenize(model, 2), HasSubstr("did not write it"));
}

TEST(Spill, GivesBackWhatOutgrewMemory) {
  train::Spill spill;
  std::vector<std::byte> all;
  for (int block = 0; block < 20; ++block) {
    const std::vector<std::byte> bytes(1'000'001, static_cast<std::byte>(block));
    spill.write(bytes);
    all.insert(all.end(), bytes.begin(), bytes.end());
  }
  std::string copied;
  const auto text = [](std::span<const std::byte> bytes) {
    return std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  };
  spill.copy_to([&](std::span<const std::byte> bytes) { copied += text(bytes); });
  EXPECT_TRUE(copied == text(all));
  EXPECT_TRUE(text(spill.map().bytes) == text(all));
}

}  // namespace
}  // namespace weft::test
