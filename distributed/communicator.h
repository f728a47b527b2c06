// Collectives among a group of ranks. All ranks of the group make the same calls in the same order.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "weft/distributed/error.h"  // IWYU pragma: export
#include "weft/jit/runtime/tensor.h"

namespace weft::distributed {

class Transport;
struct PassState;

using Seconds = std::chrono::duration<double>;

enum class Reduction : uint8_t { sum, maximum };

/// The bytes of tensors that one rank sends to others. All-reduce counts as a reduce-scatter and an
/// all-gather.
struct Traffic {
  size_t all_gather = 0;
  size_t reduce_scatter = 0;
  size_t all_reduce = 0;
  size_t all_to_all = 0;

  bool operator==(const Traffic&) const = default;
};

/// A collective that has started. Its tensors stay allocated until `wait` is called.
class [[nodiscard]] Pending {
 public:
  Pending() = default;
  explicit Pending(std::function<void()> finish) : finish_(std::move(finish)) {}
  Pending(Pending&& other) noexcept { finish_.swap(other.finish_); }
  Pending& operator=(Pending&& other) noexcept {
    finish_.swap(other.finish_);
    return *this;
  }

  /// Later work on the current stream sees the result. For a GPU's tensors the host does not wait.
  void wait() {
    if (finish_) std::exchange(finish_, nullptr)();
  }

 private:
  std::function<void()> finish_;
};

/// A handle to a process group. Tensors are contiguous. Those on a GPU go through NCCL, on a side stream that
/// is ordered with the current one; all else goes through the transport.
///
/// `what` names a collective in errors, and is the same on every rank.
class Communicator {
 public:
  /// A group of this process alone.
  Communicator();
  /// All ranks of a transport. A collective that waits longer than `patience` fails.
  Communicator(std::shared_ptr<Transport> transport, Seconds patience);

  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;

  /// The group of some of these ranks, in the order given. It includes the caller, and making it needs no
  /// communication.
  [[nodiscard]] Communicator group(const std::vector<int>& ranks) const;

  /// Every rank gets the same bits. `to` may be `from`.
  void all_reduce(const Tensor& from, const Tensor& to, const std::string& what,
                  Reduction reduction = Reduction::sum) const;
  /// `whole` has `size()` times the elements of `part`, and gets the parts in rank order.
  void all_gather(const Tensor& part, const Tensor& whole, const std::string& what) const {
    start_all_gather(part, whole, what).wait();
  }
  /// Rank r is sent the next `sent_rows[r]` rows of `sent`, and its `received_rows[r]` rows arrive in rank
  /// order. Any count may be 0.
  void all_to_all(const Tensor& sent, std::span<const int64_t> sent_rows, const Tensor& received,
                  std::span<const int64_t> received_rows, const std::string& what) const;

  // The asynchronous forms let other work overlap. The tensors stay untouched until `wait`.
  Pending start_all_gather(const Tensor& part, const Tensor& whole, const std::string& what) const;
  /// Rank r's `part` gets the sum of all ranks' r-th parts of `whole`.
  Pending start_reduce_scatter(const Tensor& whole, const Tensor& part, const std::string& what) const;

  // Collectives on the host's values. They wait for the other hosts, but never for a device.
  void barrier(const std::string& what) const;
  /// Every rank's values, of which each has as many, in rank order.
  [[nodiscard]] std::vector<int64_t> all_gather(std::span<const int64_t> values,
                                                const std::string& what) const;
  /// Every rank's bytes, of any length.
  [[nodiscard]] std::vector<std::string> all_gather(const std::string& text, const std::string& what) const;
  /// Rank 0's bytes.
  [[nodiscard]] std::string broadcast(const std::string& text, const std::string& what) const;
  [[nodiscard]] int64_t sum(int64_t value, const std::string& what) const;
  [[nodiscard]] int64_t minimum(int64_t value, const std::string& what) const;
  /// For each flag, whether any rank has set it.
  [[nodiscard]] std::vector<bool> any(const std::vector<bool>& flags, const std::string& what) const;

  /// What this rank has sent since the last call, in any group of the transport.
  [[nodiscard]] Traffic take_traffic() const;

 private:
  struct World;
  struct Group;
  friend PassState& pass_state(const Communicator& group);

  Communicator(std::shared_ptr<World> world, const std::vector<int>& members);

  std::shared_ptr<World> world_;
  Group* group_;
};

}  // namespace weft::distributed
