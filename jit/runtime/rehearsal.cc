#include "weft/jit/runtime/rehearsal.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <thread>
#include <utility>

#include "weft/jit/runtime/kernel_table.h"

namespace weft::jit {
namespace {

thread_local bool rehearsing = false;

struct Stalled {
  std::function<void()> work;
  MissingKernel missing;
  bool compiled = false;
};

std::optional<MissingKernel> first_missing_kernel(const std::function<void()>& work) {
  std::optional<MissingKernel> missing;
  const bool outer = std::exchange(rehearsing, true);
  try {
    work();
  } catch (const MissingKernel& kernel) {
    missing = kernel;
  } catch (...) {  // NOLINT(bugprone-empty-catch): the real run reports it.
  }
  rehearsing = outer;
  return missing;
}

void compile(std::vector<Stalled>& stalled) {
  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    for (size_t i = next++; i < stalled.size(); i = next++) {
      try {
        find_or_compile(stalled[i].missing.traced, *stalled[i].missing.runtime);
        stalled[i].compiled = true;
      } catch (...) {  // NOLINT(bugprone-empty-catch): the real run reports it.
      }
    }
  };
  std::vector<std::jthread> threads(std::min<size_t>(stalled.size(), std::thread::hardware_concurrency()));
  for (std::jthread& thread : threads) thread = std::jthread(take_turns);
}

}  // namespace

bool is_rehearsing() { return rehearsing; }

void rehearse(std::vector<std::function<void()>> works) {
  // A lambda whose captures change from call to call would need a new kernel for ever.
  constexpr int kMostRounds = 8;
  for (int round = 0; round < kMostRounds && !works.empty(); ++round) {
    std::vector<Stalled> stalled;
    for (const std::function<void()>& work : std::exchange(works, {})) {
      if (std::optional<MissingKernel> missing = first_missing_kernel(work))
        stalled.push_back({work, *std::move(missing)});
    }
    compile(stalled);
    for (const Stalled& next : stalled) {
      if (next.compiled) works.push_back(next.work);
    }
  }
}

}  // namespace weft::jit
