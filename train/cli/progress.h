#pragma once

#include <cstdint>
#include <string>

#include "weft/train/cli/commands.h"
#include "weft/train/metrics.h"

namespace weft::train {

/// The line that shows a run's step, epoch, loss, speed and time left. On a terminal it is redrawn; in a log
/// a new one comes every few seconds.
class Progress {
 public:
  Progress(const Console& console, int64_t steps) : console_(&console), steps_(steps) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  /// Ends the line, so that an error starts on its own.
  ~Progress();

  /// Also reports a step that was skipped.
  void update(const StepMetrics& metrics);

 private:
  const Console* console_;
  int64_t steps_;
  /// Since the last line.
  double seconds_ = 0;
  double ideal_seconds_ = 0;
  int64_t input_tokens_ = 0;
  int64_t steps_done_ = 0;
  bool is_first_ = true;
  bool line_is_open_ = false;
};

/// As in "42s", "3m07s" or "2h05m".
std::string format_duration(double seconds);

}  // namespace weft::train
