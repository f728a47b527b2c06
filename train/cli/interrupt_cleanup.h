#pragma once

#include <array>
#include <csignal>
#include <thread>

namespace weft::train {

/// While this lives, a signal that ends the process first removes the files that it has not finished: see
/// `nn::PartialPath`. One lives at a time.
class InterruptCleanup {
 public:
  InterruptCleanup();
  InterruptCleanup(const InterruptCleanup&) = delete;
  InterruptCleanup& operator=(const InterruptCleanup&) = delete;
  ~InterruptCleanup();

 private:
  static constexpr std::array kSignals{SIGINT, SIGTERM, SIGHUP, SIGPIPE, SIGXFSZ};

  std::array<struct sigaction, kSignals.size()> before_{};
  /// A signal's handler may not walk a folder, so it only wakes this thread.
  std::thread cleaner_;
};

}  // namespace weft::train
