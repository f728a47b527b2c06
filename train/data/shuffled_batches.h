#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "weft/train/data/batch.h"
#include "weft/train/data/packing.h"

namespace weft::train {

class CorpusStream;

/// An endless sequence of shuffled batches. Each pass (epoch) takes every row once, in an order that depends
/// on the seed and the pass alone. A batch never mixes two passes, so the last of a pass may be short.
///
/// Those of `CorpusReader::stream` encode, pack and shuffle one window of their files at a time.
class ShuffledBatches {
 public:
  ShuffledBatches(PackedRows rows, int64_t batch_rows, uint64_t seed);
  /// Mixes sources: each fills a share of the rows in proportion to its weight, to within a few rows after
  /// any number of steps. Each source runs through its own passes, and no batch is short.
  ShuffledBatches(std::vector<ShuffledBatches> sources, std::vector<double> weights, int64_t batch_rows);
  ShuffledBatches(ShuffledBatches&& other) noexcept;
  ShuffledBatches& operator=(ShuffledBatches&& other) noexcept;
  ~ShuffledBatches();

  /// A fault in a stream's files is a FileError until this is called. From then on `report` gets the message,
  /// and what is faulty is left out.
  void skip_faults(std::function<void(const std::string&)> report);

  Batch next();
  /// Makes `next` give what it would after `steps` calls. That takes no time, except that a stream is encoded
  /// again up to there.
  void seek(int64_t steps);

  /// The rows in one pass. For a stream this is an estimate, and for several sources it is their sum.
  [[nodiscard]] int64_t rows() const { return pass_rows_; }
  /// For a single source, all its rows, or those of a stream's current window.
  [[nodiscard]] const PackedRows& window() const { return rows_; }
  /// A hash of the data's content.
  [[nodiscard]] std::string fingerprint() const;

 private:
  friend class CorpusReader;

  ShuffledBatches(std::unique_ptr<CorpusStream> stream, PackedRows no_rows, int64_t batch_rows,
                  uint64_t seed);

  void require_rows() const;
  void start_pass(int64_t pass);
  /// Moves to the next window that has rows. False at the end of the pass.
  bool next_window();
  /// Passes the rows of one step, and appends them to `batch` unless that is null.
  void advance(Batch* batch);
  /// How many of a mixture's first `rows` rows each source gives.
  [[nodiscard]] std::vector<int64_t> shares(int64_t rows) const;

  /// Of a mixture, each with batches of one row.
  std::vector<ShuffledBatches> sources_;
  std::vector<double> weights_;
  /// Without one, `rows_` are the only window.
  std::unique_ptr<CorpusStream> stream_;
  std::function<void(const std::string&)> on_fault_;
  PackedRows rows_;
  int64_t batch_rows_;
  uint64_t seed_;
  int64_t pass_rows_ = 0;
  int64_t steps_ = 0;
  int64_t pass_ = 0;
  int64_t window_ = 0;
  /// Of the window's rows.
  int64_t taken_ = 0;
};

}  // namespace weft::train
