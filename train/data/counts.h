// What packed rows hold: the figures that a run prints at its start.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "weft/train/data/findings.h"
#include "weft/train/data/records.h"
#include "weft/train/text/tokenizer.h"

namespace weft::train {

class DataCounts {
 public:
  struct Options {
    /// Without one, nothing is learned of stop tokens.
    std::optional<Tokenizer> tokenizer;
    std::optional<int32_t> end_token;
    /// Of a larger corpus with labels, those of evenly spaced records with about so many tokens are read.
    int64_t most_labels = INT64_MAX;
  };

  void add(const PackedRows& rows, const Options& options);

  /// Of what is trained on.
  [[nodiscard]] int64_t records() const { return records_; }
  [[nodiscard]] int64_t tokens() const { return tokens_; }
  [[nodiscard]] int64_t targets() const;
  [[nodiscard]] bool estimates_targets() const { return read_tokens_ < tokens_; }
  /// Of the records that are kept, those that are split or truncated.
  [[nodiscard]] int64_t cut() const { return cut_; }
  /// The length that `percent` of the records do not exceed, before any is cut or dropped for its length.
  [[nodiscard]] int64_t length_percentile(int percent) const;
  /// The tokens at which the answers end.
  [[nodiscard]] std::vector<int32_t> stop_tokens() const;

  Findings findings;

 private:
  void add(CorpusRecord record, const PackedRows& rows, const Options& options, bool reads_labels);
  /// True if the document's last target is a token to stop at, or if it has no prompt.
  bool add_stop_tokens(std::span<const int32_t> ids, std::span<const int32_t> labels, const Options& options);

  int64_t records_ = 0;
  int64_t tokens_ = 0;
  int64_t cut_ = 0;
  /// Of the records whose targets were counted.
  int64_t read_tokens_ = 0;
  int64_t read_targets_ = 0;
  absl::flat_hash_map<int64_t, int64_t> records_by_length_;
  /// For a special token, how much more often it ends an answer than an answer goes on after it.
  std::map<int32_t, int64_t> stop_votes_;
};

}  // namespace weft::train
