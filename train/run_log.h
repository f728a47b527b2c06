#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>

#include "weft/nn/io/files.h"
#include "weft/train/metrics.h"

namespace weft::train {

/// A run's metrics.jsonl and TensorBoard events. One process at a time has a folder's log open.
class RunLog {
 public:
  /// Changes nothing in the files yet. Throws if another process has them open.
  explicit RunLog(nn::Path folder);

  /// What a folder's metrics.jsonl holds.
  struct Summary {
    bool is_empty = true;
    /// Another program wrote it.
    bool is_foreign = false;
    /// 0 if there is none.
    int64_t last_step = 0;
    /// Weft 0.1 logged that step.
    bool is_of_first_release = false;
  };

  static Summary summarize(const nn::Path& folder);
  /// Returns once no process has the folder's log open, or throws after ten seconds. The ranks of a job that
  /// was killed may outlive their launcher by a few.
  static void wait_until_closed(const nn::Path& folder);

  /// The first call drops what is logged of this step and later ones. Both files have the step on return.
  void add(const StepMetrics& metrics);
  /// Puts the metrics on disk, so that after a power cut they reach as far as a checkpoint does.
  void sync() const;

 private:
  void start_at(int64_t step);

  nn::Path folder_;
  std::shared_ptr<std::FILE> metrics_;
  nn::Path events_path_;
  std::shared_ptr<std::FILE> events_;
};

}  // namespace weft::train
