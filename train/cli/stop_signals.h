#pragma once

#include <array>
#include <csignal>

namespace weft::train {

/// While this lives, SIGINT, SIGTERM, SIGUSR1, SIGHUP and SIGPIPE ask the run to stop rather than end the
/// process. A second SIGINT, as from Ctrl-C, ends it at once, and under nohup SIGHUP stays ignored. A file
/// that grows past its limit is an error, as a full disk is.
class StopSignals {
 public:
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  [[nodiscard]] static bool received();

 private:
  static constexpr std::array kSignals{SIGINT, SIGTERM, SIGUSR1, SIGHUP, SIGPIPE, SIGXFSZ};

  std::array<struct sigaction, kSignals.size()> before_{};
};

}  // namespace weft::train
