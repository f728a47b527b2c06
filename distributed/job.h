#pragma once

#include <functional>
#include <memory>
#include <string>

#include "weft/distributed/communicator.h"

namespace weft::distributed {

/// Joins this process to the ranks that mpirun or srun has started. A process that runs alone needs no MPI.
/// Make one, before any other use of Weft, and keep it to the end. If a launcher has started several
/// processes that cannot join, each gets a DeviceError, unless $WEFT_SINGLE_PROCESS is 1.
///
/// The ranks of a host divide its processors, unless $WEFT_CPU_THREADS is set. All ranks use rank 0's tuning
/// winners. A collective fails when it has waited for $WEFT_COLLECTIVE_TIMEOUT seconds, 600 by default.
class Job {
 public:
  /// `report` shows the user why the job ends. Any thread may call it.
  explicit Job(std::function<void(const std::string& message)> report);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  /// Waits for the other ranks. If an exception is passing through, it ends them instead.
  ~Job();

  [[nodiscard]] const Communicator& world() const { return world_; }
  /// The ranks of this host.
  [[nodiscard]] const Communicator& host() const { return host_; }
  /// The GPU whose ordinal is this rank's local rank, or the only one if the launcher shows each rank its
  /// own. Throws a DeviceError if there are too few.
  [[nodiscard]] Device gpu() const;

  /// Reports a failure and ends all ranks, within seconds, with an exit status. If all fail together with one
  /// message, it is reported once.
  [[noreturn]] void fail(const std::string& message, int status) const;

 private:
  struct Launch;

  std::function<void(const std::string&)> report_;
  std::unique_ptr<Launch> launch_;
  Communicator world_;
  Communicator host_;
};

}  // namespace weft::distributed
