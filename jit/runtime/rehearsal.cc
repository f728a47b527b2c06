#include "weft/jit/runtime/rehearsal.h"

#include <algorithm>
#include <atomic>
#include <thread>

#include "weft/jit/runtime/kernel_table.h"

namespace weft::jit {
namespace {

thread_local Rehearsal* running = nullptr;

void attempt(const std::function<void()>& work) {
  try {
    work();
  } catch (...) {  // NOLINT(bugprone-empty-catch): the real run reports it.
  }
}

}  // namespace

Rehearsal* Rehearsal::current() { return running; }

void Rehearsal::run(const std::function<void()>& work) {
  Rehearsal* const outer = std::exchange(running, this);
  attempt(work);
  running = outer;
}

void Rehearsal::compile() const {
  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    for (size_t i = next++; i < kernels_.size(); i = next++)
      attempt([&] { find_or_compile(kernels_[i].first, *kernels_[i].second); });
  };
  std::vector<std::jthread> threads(std::min<size_t>(kernels_.size(), std::thread::hardware_concurrency()));
  for (std::jthread& thread : threads) thread = std::jthread(take_turns);
}

}  // namespace weft::jit
