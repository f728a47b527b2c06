// Open MPI, which is opened at run time, and only in a job of several ranks. Any thread may call it.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "weft/distributed/launch/launcher.h"
#include "weft/distributed/transport.h"

namespace weft::distributed {

/// A process has at most one, and only once.
class MpiSession {
 public:
  /// Joins all the ranks that the launcher has started, or throws a DeviceError that says why it cannot.
  /// `report` gets the message of a transport's `abort`.
  MpiSession(const Launcher& launcher, std::function<void(const std::string&)> report);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  /// All ranks. Its messages never meet another transport's. Every rank calls this, and keeps the session
  /// for as long as it uses the result.
  [[nodiscard]] std::shared_ptr<Transport> new_transport() const;

  /// Waits for all ranks.
  void finalize() const;
  /// Reports a message, and ends all ranks at once.
  [[noreturn]] void abort(const std::string& message, int status) const;

 private:
  std::function<void(const std::string&)> report_;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace weft::distributed
