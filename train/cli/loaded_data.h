// The data that the flags name, as batches and counts.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/train/cli/arguments.h"
#include "weft/train/data/counts.h"
#include "weft/train/data/shuffled_batches.h"
#include "weft/train/model_source.h"

namespace weft::train {

struct LoadedData {
  struct Options {
    int64_t batch_rows = 1;
    uint64_t seed = 0;
    /// Whether large text may be streamed.
    bool streams = false;
    /// Whether the targets of a large corpus are estimated from a sample.
    bool samples_labels = false;
  };

  /// Throws if some source, or the held-out share, has no target at all. Every rank gets the same.
  static LoadedData load(const DataArguments& data, const ModelSource& model, const Tokenizer& tokenizer,
                         const Options& options);

  [[nodiscard]] int64_t steps_in_an_epoch(int64_t batch_rows) const;
  /// The counts, in a few lines.
  [[nodiscard]] std::string summary(int64_t batch_rows) const;

  ShuffledBatches batches;
  /// One for each of --data-weights, or else one for all files. Of a stream, only its first window.
  std::vector<PackedRows> sources;
  /// By --eval-split.
  std::optional<PackedRows> held_out;
  int64_t held_out_records = 0;
  /// Of `sources`, with the findings of reading their files.
  DataCounts counts;
  bool is_streamed = false;
  bool uses_text = false;
  /// Those at which the data teaches the model to stop.
  std::vector<int32_t> stop_tokens;
};

}  // namespace weft::train
