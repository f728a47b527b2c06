#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "weft/train/data/batch.h"
#include "weft/train/data/packing.h"

namespace weft::train {

class CorpusStream;

/// Endless batches. Each pass takes every row once, in an order that depends on the seed and the pass
/// alone. A batch never mixes two passes, so the last of a pass may be short.
///
/// Those of `CorpusReader::stream` encode, pack and shuffle one window of their files at a time.
class ShuffledBatches {
 public:
  ShuffledBatches(PackedRows rows, int64_t batch_rows, uint64_t seed);
  ShuffledBatches(ShuffledBatches&& other) noexcept;
  ShuffledBatches& operator=(ShuffledBatches&& other) noexcept;
  ~ShuffledBatches();

  /// A fault in a stream's files is a FileError until this is called. From then on `report` gets the message,
  /// and what is faulty is left out.
  void skip_faults(std::function<void(const std::string&)> report);

  Batch next();
  /// Makes `next` give what it would after `steps` calls. That is at once, but a stream is encoded again
  /// up to there.
  void seek(int64_t steps);

  /// In a pass. Of a stream it is an estimate.
  [[nodiscard]] int64_t rows() const { return pass_rows_; }
  /// A hash of the data's content.
  [[nodiscard]] std::string fingerprint() const;

 private:
  friend class CorpusReader;

  ShuffledBatches(std::unique_ptr<CorpusStream> stream, int64_t seq, int64_t batch_rows, uint64_t seed);

  void require_rows() const;
  void start_pass(int64_t pass);
  /// Moves to the next window that has rows. False at the end of the pass.
  bool next_window();
  /// Passes the rows of one step, and appends them to `batch` unless that is null.
  void advance(Batch* batch);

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
