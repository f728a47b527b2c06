#pragma once

#include <functional>
#include <string>

#include "weft/distributed/communicator.h"
#include "weft/dsl/error.h"

namespace weft::distributed {

/// Runs `work` on each rank, and waits for all. If it throws a FileError on any, every rank throws the first
/// such message as a `Failure`. So the ranks can clean up, or go on, in step.
template <class Failure = FileError>
void together(const Communicator& world, const std::string& what, const std::function<void()>& work) {
  std::string problem;
  try {
    work();
  } catch (const FileError& error) {
    problem = error.what();
  }
  for (const std::string& message : world.all_gather(problem, what)) {
    if (!message.empty()) throw Failure(message);
  }
}

/// The same, with `work` on rank 0 alone.
inline void on_first_rank(const Communicator& world, const std::string& what,
                          const std::function<void()>& work) {
  together(world, what, [&] {
    if (world.rank() == 0) work();
  });
}

}  // namespace weft::distributed
