#include "weft/train/data/counts.h"

#include <algorithm>
#include <cmath>

#include "weft/dsl/shape.h"
#include "weft/train/text/chat/answer_tokens.h"

namespace weft::train {
namespace {

using Fate = CorpusRecord::Fate;

constexpr int64_t kCountedAtOnce = 1 << 20;

int64_t count_targets(const Corpus& corpus, int64_t begin, int64_t end) {
  if (!corpus.has_labels()) return std::max<int64_t>(end - begin, 0);
  int64_t targets = 0;
  for (; begin < end; begin += kCountedAtOnce) {
    const std::vector<int32_t> labels = corpus.labels(begin, std::min(begin + kCountedAtOnce, end));
    targets += std::ssize(labels) - std::ranges::count(labels, kIgnored);
  }
  return targets;
}

/// Whether a document starts with a prompt, and has targets that its first piece does not predict.
bool is_split_from_prompt(const Corpus& corpus, const DocumentSpan& document, int64_t seq) {
  return count_targets(corpus, document.begin + 1, document.begin + 2) == 0 &&
         count_targets(corpus, document.begin + seq + 1, document.end) > 0;
}

}  // namespace

void DataCounts::add(const PackedRows& rows, const Options& options) {
  const Corpus& corpus = rows.corpus();
  const int64_t stride = corpus.has_labels() ? 1 + corpus.tokens() / options.most_labels : 1;
  int64_t seen = 0;
  for (int64_t begin = 0; begin < corpus.tokens(); begin += kCountedAtOnce) {
    for (const CorpusRecord& record : records_in(corpus, rows.options(), begin, begin + kCountedAtOnce)) {
      if (record.begin() >= begin) add(record, rows, options, /*reads_labels=*/seen++ % stride == 0);
    }
  }
}

void DataCounts::add(CorpusRecord record, const PackedRows& rows, const Options& options, bool reads_labels) {
  if (record.tokens() < 2) return findings.add(Finding::no_target);
  const Corpus& corpus = rows.corpus();
  const CorpusRecord whole = record;
  ++records_by_length_[whole.tokens()];
  const Fate fate = record.fit(corpus, rows.seq(), rows.options().long_rows);
  if (fate == Fate::dropped) return findings.add(Finding::too_long);
  if (fate == Fate::truncated_to_nothing) return findings.add(Finding::truncated_to_nothing);
  if (fate == Fate::truncated) findings.add(Finding::truncated);
  if (fate == Fate::split && is_split_from_prompt(corpus, record.documents().front(), rows.seq()))
    findings.add(Finding::split_from_prompt);
  ++records_;
  tokens_ += record.tokens();
  cut_ += fate == Fate::whole ? 0 : 1;

  if (!reads_labels) return;
  read_tokens_ += record.tokens();
  for (const DocumentSpan& document : record.documents())
    read_targets_ += count_targets(corpus, document.begin + 1, document.end);
  if (!options.tokenizer || !corpus.has_labels() || whole.tokens() > kCountedAtOnce) return;
  bool stops = true;
  for (const auto& [index, begin, end, is_running_text] : whole.documents())
    stops = add_stop_tokens(corpus.ids(begin, end), corpus.labels(begin, end), options) && stops;
  if (!stops) findings.add(Finding::no_stop_token);
}

// The token that ends a conversation's last answer is a stop token. One that ends an earlier answer is if it
// also starts the next turn. Otherwise it may only end a part of an answer, as gpt-oss's <|end|> does.
bool DataCounts::add_stop_tokens(std::span<const int32_t> ids, std::span<const int32_t> labels,
                                 const Options& options) {
  if (labels.front() != kIgnored) return true;
  const Tokenizer& tokenizer = *options.tokenizer;
  std::optional<bool> stops;
  // Of the next token that is not blank.
  bool next_is_target = false;
  bool next_is_special = false;
  for (size_t at = ids.size(); at-- > 0;) {
    const int32_t id = ids[at];
    const bool is_target = labels[at] != kIgnored;
    const bool is_special = tokenizer.is_special(id) || id == options.end_token;
    if (!is_special && chat::is_blank(tokenizer, id)) continue;
    if (is_target && is_special) stop_votes_[id] += next_is_target ? -1 : !stops || !next_is_special ? 1 : 0;
    if (is_target && !stops) stops = is_special;
    next_is_target = is_target;
    next_is_special = is_special;
  }
  return stops.value_or(false);
}

int64_t DataCounts::targets() const {
  if (!estimates_targets()) return read_targets_;
  return std::llround(static_cast<double>(read_targets_) / std::max<int64_t>(read_tokens_, 1) * tokens_);
}

int64_t DataCounts::length_percentile(int percent) const {
  const std::map<int64_t, int64_t> sorted(records_by_length_.begin(), records_by_length_.end());
  int64_t all = 0;
  for (const auto& [length, records] : sorted) all += records;
  int64_t wanted = ceil_div(all * percent, int64_t{100});
  for (const auto& [length, records] : sorted) {
    wanted -= records;
    if (wanted <= 0) return length;
  }
  return 0;
}

std::vector<int32_t> DataCounts::stop_tokens() const {
  std::vector<int32_t> tokens;
  for (const auto& [token, votes] : stop_votes_) {
    if (votes > 0) tokens.push_back(token);
  }
  return tokens;
}

}  // namespace weft::train
