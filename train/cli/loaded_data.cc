#include "weft/train/cli/loaded_data.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/train/cli/data_options.h"
#include "weft/train/data/hash.h"
#include "weft/train/data/permutation.h"

namespace weft::train {
namespace {

/// Reading so many labels takes a fraction of a second.
constexpr int64_t kLabelsReadAtTheStart = 16 << 20;

/// The files that share one weight.
struct DataSource {
  std::span<const nn::Path> files;
  CorpusReader reader;
  uint64_t seed;
  std::optional<ShuffledBatches> stream;
  Corpus corpus;
};

std::vector<std::span<const nn::Path>> files_of_sources(const DataArguments& data) {
  if (data.weights.empty()) return {data.files};
  if (data.weights.size() != data.files.size()) {
    throw ValueError(absl::StrCat("--data-weights has ", counted(std::ssize(data.weights), "weight"),
                                  ", needs one for each file or folder of --data, which are ",
                                  data.files.size()));
  }
  std::vector<std::span<const nn::Path>> files;
  for (const nn::Path& path : data.files) files.emplace_back(&path, 1);
  return files;
}

LongRows long_rows_of(const DataArguments& data) {
  return data.long_rows == "truncate" ? LongRows::truncate
         : data.long_rows == "drop"   ? LongRows::drop
                                      : LongRows::split;
}

/// Chooses records by their numbers and the seed, so that neither --seq nor the mesh changes the choice.
class HeldOutShare {
 public:
  HeldOutShare(double share, int64_t records, uint64_t seed)
      : records_(records), key_(hash_of(std::array{seed}, kPurpose)) {
    if (share == 0) return;
    if (records < 2) {
      throw ValueError(absl::StrCat("--eval-split holds out whole records, and the data has ", records,
                                    "; a text file is one record, so give its end as --eval-data"));
    }
    count_ = std::clamp<int64_t>(std::llround(share * static_cast<double>(records)), 1, records - 1);
  }

  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] bool holds(int64_t record) const {
    return count_ > 0 && permuted(record, records_, key_) < count_;
  }

 private:
  /// Keeps the choice independent of the order of the rows, which the same seed draws.
  static constexpr uint64_t kPurpose = 0x5EED;

  int64_t records_;
  uint64_t key_;
  int64_t count_ = 0;
};

[[noreturn]] void refuse_without_targets(std::span<const nn::Path> files, const Findings& findings) {
  const std::string reasons = findings.reasons_for_nothing();
  throw FileError(absl::StrCat(
      files.front().string(), files.size() > 1 ? " and the files after it have" : " has",
      " nothing to predict: a document needs two tokens, and a label that is not -100", reasons));
}

}  // namespace

LoadedData LoadedData::load(const DataArguments& data, const ModelSource& model, const Tokenizer& tokenizer,
                            const Options& options) {
  const int64_t seq = model.recipe.seq;
  const PackingOptions packing{.long_rows = long_rows_of(data), .pairs = data.pairs()};
  const int64_t documents_in_record = data.pairs() ? 2 : 1;

  std::vector<DataSource> sources;
  Corpus all;
  for (const std::span<const nn::Path> files : files_of_sources(data)) {
    const uint64_t seed =
        data.weights.empty() ? options.seed : hash_of(std::array{sources.size()}, options.seed);
    DataSource& source =
        sources.emplace_back(DataSource{files, CorpusReader(tokenizer, reader_options(data, &model)), seed});
    // Only a corpus that has been read whole has numbered records to hold out.
    if (options.streams && data.held_out_share == 0)
      source.stream = source.reader.stream(files, seq, options.batch_rows, seed, packing.long_rows);
    if (!source.stream) source.corpus = source.reader.read(files);
    all.append(source.corpus);
  }
  const HeldOutShare share(data.held_out_share, all.document_count() / documents_in_record, options.seed);

  std::vector<PackedRows> rows;
  std::vector<ShuffledBatches> batches;
  DataCounts counts;
  DataCounts::Options counting{.most_labels = options.samples_labels ? kLabelsReadAtTheStart : INT64_MAX};
  for (int64_t first = 0; DataSource & source : sources) {
    PackingOptions own = packing;
    if (share.count() > 0)
      own.takes = [share, first](int64_t record) { return !share.holds(first + record); };
    first += source.corpus.document_count() / documents_in_record;
    rows.push_back(source.stream ? source.stream->window() : PackedRows(source.corpus, seq, own));
    if (source.reader.has_read_text()) {
      counting.tokenizer = tokenizer;
      counting.end_token = source.reader.end_token();
    }
    counts.findings.add(source.reader.findings());
    counts.add(rows.back(), counting);
    if (rows.back().size() == 0) refuse_without_targets(source.files, counts.findings);
    batches.push_back(source.stream ? *std::move(source.stream)
                                    : ShuffledBatches(rows.back(), options.batch_rows, source.seed));
  }

  LoadedData loaded{
      .batches = data.weights.empty() ? std::move(batches.front())
                                      : ShuffledBatches(std::move(batches), data.weights, options.batch_rows),
      .sources = std::move(rows),
      .held_out_records = share.count(),
      .counts = counts,
      .is_streamed =
          std::ranges::any_of(sources, [](const DataSource& source) { return source.stream.has_value(); }),
      .uses_text = counting.tokenizer.has_value(),
      .stop_tokens = counts.stop_tokens()};
  if (counting.end_token && std::ranges::count(loaded.stop_tokens, *counting.end_token) == 0)
    loaded.stop_tokens.insert(loaded.stop_tokens.begin(), *counting.end_token);
  if (share.count() > 0) {
    PackingOptions held = packing;
    held.takes = [share](int64_t record) { return share.holds(record); };
    if (loaded.held_out.emplace(all, seq, held).size() == 0)
      throw ValueError(
          "no record that --eval-split holds out has a target within --seq: give a larger share");
  }
  return loaded;
}

int64_t LoadedData::steps_in_an_epoch(int64_t batch_rows) const {
  return ceil_div(batches.rows(), batch_rows);
}

std::string LoadedData::summary(int64_t batch_rows) const {
  return absl::StrFormat(
      "%s: %s, %s, %s%s; %d cut, %d left out%s; %s%s an epoch\n"
      "Tokens in a record: least %d, median %d, 90%% %d, 99%% %d, most %d\n",
      is_streamed ? "The data's first window" : "Data", counted(counts.records(), "record"),
      counted(counts.tokens(), "token"), counts.estimates_targets() ? "about " : "",
      counted(counts.targets(), "target"), counts.cut(), counts.findings.left_out(),
      held_out ? absl::StrCat(", ", held_out_records, " held out") : "", is_streamed ? "about " : "",
      counted(steps_in_an_epoch(batch_rows), "step"), counts.length_percentile(0),
      counts.length_percentile(50), counts.length_percentile(90), counts.length_percentile(99),
      counts.length_percentile(100));
}

}  // namespace weft::train
