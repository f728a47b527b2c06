#include "weft/train/cli/progress.h"

#include <absl/strings/str_format.h>

#include <cmath>
#include <ostream>
#include <utility>

namespace weft::train {

Progress::~Progress() {
  if (line_is_open_) console_->notes << '\n';
}

void Progress::update(const StepMetrics& metrics) {
  seconds_ += metrics.seconds;
  ideal_seconds_ += metrics.ideal_seconds.value_or(0);
  input_tokens_ += metrics.input_tokens;
  ++steps_done_;
  const bool stays = metrics.step == steps_ || metrics.held_out_loss.has_value() || metrics.result.skipped;
  const bool is_first = std::exchange(is_first_, false);
  if (!is_first && !stays && seconds_ < (console_->is_terminal ? 0.5 : 5)) return;

  std::string line = absl::StrFormat("step %d/%d  loss %.4f", metrics.step, steps_, metrics.result.loss);
  // An objective lists its main metric first.
  if (const std::vector<NamedValue>& own = metrics.result.metrics; !own.empty())
    absl::StrAppendFormat(&line, "  %s %.2f", own.front().name, own.front().value);
  if (metrics.held_out_loss) absl::StrAppendFormat(&line, "  held-out %.4f", *metrics.held_out_loss);
  absl::StrAppendFormat(&line, "  epoch %.2f", metrics.epoch);
  if (metrics.result.skipped) {
    absl::StrAppendFormat(&line, "  gradient norm %g  skipped: not finite", metrics.result.gradient_norm);
  } else if (is_first) {
    // It says nothing about the speed of the others.
    absl::StrAppendFormat(&line, "  %.1f s, with compiling", seconds_);
  } else {
    const double left =
        seconds_ / static_cast<double>(steps_done_) * static_cast<double>(steps_ - metrics.step);
    absl::StrAppendFormat(&line, "  %.0f input tokens/s", static_cast<double>(input_tokens_) / seconds_);
    if (metrics.ideal_seconds) absl::StrAppendFormat(&line, "  MFU %.1f%%", 100 * ideal_seconds_ / seconds_);
    absl::StrAppendFormat(&line, "  %s left", format_duration(left));
  }
  line_is_open_ = console_->is_terminal && !stays;
  console_->notes << (console_->is_terminal ? "\r\x1B[K" : "") << line << (line_is_open_ ? "" : "\n")
                  << std::flush;
  seconds_ = ideal_seconds_ = 0;
  input_tokens_ = steps_done_ = 0;
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole < 60) return absl::StrFormat("%ds", whole);
  if (whole < 3600) return absl::StrFormat("%dm%02ds", whole / 60, whole % 60);
  return absl::StrFormat("%dh%02dm", whole / 3600, whole / 60 % 60);
}

}  // namespace weft::train
