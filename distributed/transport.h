#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace weft::distributed {

/// Carries bytes between the hosts of ranks. MPI is one; a Communicator builds all its collectives on it.
class Transport {
 public:
  static constexpr int kTags = 32768;

  /// What this rank and one other send each other. Either may be empty.
  struct Swap {
    int peer = 0;
    std::span<const std::byte> sent;
    std::span<std::byte> received;
  };

  class Exchange {
   public:
    virtual ~Exchange() = default;

    /// Makes progress without blocking, and gives a peer whose swap is not done, if there is one. Throws a
    /// ProtocolError if a peer gave another tag or size, and a CollectiveError if the transport failed.
    virtual std::optional<int> waiting_for() = 0;
  };

  virtual ~Transport() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;

  /// Two ranks' swaps are paired in the order in which each starts them. The bytes outlive the exchange.
  virtual std::unique_ptr<Exchange> start(std::span<const Swap> swaps, int tag) = 0;

  /// Ends every rank with this message. It is called from another thread when a GPU's collective is stuck,
  /// since the rank's own thread may then be waiting for that GPU, where no exception can reach it.
  virtual void abort(const std::string& message) = 0;
};

}  // namespace weft::distributed
