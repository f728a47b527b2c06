// What a launcher's environment variables say about this process. They are read before MPI is touched: under
// a launcher that it cannot talk to, Open MPI tells each process that it is the only one.
#pragma once

#include <optional>
#include <string>

namespace weft::distributed {

struct Launcher {
  /// As in "srun".
  std::string name;
  /// How many processes it has started, if it says so.
  std::optional<int> ranks;
  /// Whether it offers PMIx or PMI, through which MPI finds the other ranks.
  bool serves_mpi = false;

  /// The message for ranks that cannot join, with the ways out.
  [[nodiscard]] std::string cannot_join(const std::string& cause) const;
};

/// The launcher that has started this process beside others. There is none for a process that is alone, or
/// that $WEFT_SINGLE_PROCESS declares independent of the others.
std::optional<Launcher> find_launcher();

}  // namespace weft::distributed
