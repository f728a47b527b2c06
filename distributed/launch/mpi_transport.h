// Open MPI, which is opened at run time, and only in a process that a launcher has started.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "weft/distributed/transport.h"

namespace weft::distributed {

/// Whether mpirun, or srun with a process manager's interface, has started this process.
bool was_launched();

/// A process has at most one, and only once.
class MpiSession {
 public:
  /// `report` gets the message of a transport's `abort`.
  explicit MpiSession(std::function<void(const std::string&)> report);

  /// All ranks. Its messages never meet another transport's. Every rank calls this, and keeps the session
  /// for as long as it uses the result.
  [[nodiscard]] std::shared_ptr<Transport> new_transport() const;

  /// Waits for all ranks.
  void finalize() const;
  /// Reports a message, and ends all ranks at once.
  [[noreturn]] void abort(const std::string& message, int status) const;

 private:
  std::function<void(const std::string&)> report_;
};

}  // namespace weft::distributed
