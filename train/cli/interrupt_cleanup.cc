#include "weft/train/cli/interrupt_cleanup.h"

#include <semaphore.h>

#include <atomic>

#include "weft/nn/io/partial_path.h"

namespace weft::train {
namespace {

/// A handler can reach nothing but globals.
sem_t cleaner_is_wanted;
std::atomic<int> interrupting_signal = 0;

void wake_cleaner(int number) {
  interrupting_signal = number;
  sem_post(&cleaner_is_wanted);
}

void clean_up_when_woken() {
  while (sem_wait(&cleaner_is_wanted) != 0) continue;
  const int number = interrupting_signal;
  if (number == 0) return;
  nn::PartialPath::abandon_all([&] {
    std::signal(number, SIG_DFL);
    std::raise(number);
  });
}

}  // namespace

InterruptCleanup::InterruptCleanup() {
  sem_init(&cleaner_is_wanted, /*pshared=*/0, /*value=*/0);
  cleaner_ = std::thread(clean_up_when_woken);
  for (size_t i = 0; i < kSignals.size(); ++i) {
    sigaction(kSignals[i], nullptr, &before_[i]);
    if (before_[i].sa_handler != SIG_DFL) continue;
    struct sigaction action{};
    // A file that grows past its limit is an error, as a full disk is.
    action.sa_handler = kSignals[i] == SIGXFSZ ? SIG_IGN : wake_cleaner;
    action.sa_flags = SA_RESTART;
    sigaction(kSignals[i], &action, nullptr);
  }
}

InterruptCleanup::~InterruptCleanup() {
  for (size_t i = 0; i < kSignals.size(); ++i) sigaction(kSignals[i], &before_[i], nullptr);
  sem_post(&cleaner_is_wanted);
  cleaner_.join();
  sem_destroy(&cleaner_is_wanted);
}

}  // namespace weft::train
