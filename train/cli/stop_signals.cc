#include "weft/train/cli/stop_signals.h"

#include <atomic>

namespace weft::train {
namespace {

/// A handler can reach nothing but globals.
std::atomic<bool> was_received = false;

void note_signal(int /*number*/) { was_received = true; }

}  // namespace

StopSignals::StopSignals() {
  was_received = false;
  for (size_t i = 0; i < kSignals.size(); ++i) {
    sigaction(kSignals[i], nullptr, &before_[i]);
    const bool is_under_nohup = kSignals[i] == SIGHUP && before_[i].sa_handler == SIG_IGN;
    struct sigaction action{};
    action.sa_handler = kSignals[i] == SIGXFSZ || is_under_nohup ? SIG_IGN : note_signal;
    // A scheduler and a launcher may each send their SIGTERM, so only SIGINT is counted.
    action.sa_flags = static_cast<int>(SA_RESTART | (kSignals[i] == SIGINT ? SA_RESETHAND : 0));
    sigaction(kSignals[i], &action, nullptr);
  }
}

StopSignals::~StopSignals() {
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &before_[i], nullptr);
}

bool StopSignals::received() { return was_received; }

}  // namespace weft::train
