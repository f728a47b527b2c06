#pragma once

#include <span>
#include <string>

#include "weft/distributed/communicator.h"

namespace weft::distributed {

/// What a collective takes of a GPU by default.
constexpr int kCollectiveMultiprocessors = 16;

/// Carries one group's collectives on one kind of memory. The tensors are checked and flat, and the caller
/// keeps them alive until it has waited.
class Channel {
 public:
  virtual ~Channel() = default;

  /// Those of a GPU that a collective occupies.
  [[nodiscard]] virtual int multiprocessors() const { return 0; }

  virtual Pending all_reduce(const Tensor& from, const Tensor& to, Reduction reduction,
                             const std::string& what) = 0;
  virtual Pending all_gather(const Tensor& part, const Tensor& whole, const std::string& what) = 0;
  virtual Pending reduce_scatter(const Tensor& whole, const Tensor& part, const std::string& what) = 0;
  /// Each list has a tensor for each rank.
  virtual Pending all_to_all(std::span<const Tensor> sent, std::span<const Tensor> received,
                             const std::string& what) = 0;
};

}  // namespace weft::distributed
