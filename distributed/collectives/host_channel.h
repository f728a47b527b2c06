#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "weft/distributed/collectives/channel.h"
#include "weft/distributed/transport.h"

namespace weft::distributed {

/// Collectives on the host's memory, as swaps between pairs of ranks. A sum takes its terms in rank order,
/// so it does not depend on the transport or the network's shape.
class HostChannel final : public Channel {
 public:
  /// `members` are ranks of the transport, which is null for a process alone.
  HostChannel(Transport* transport, std::vector<int> members, Seconds patience);

  [[nodiscard]] const std::vector<int>& members() const { return members_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return static_cast<int>(members_.size()); }
  [[nodiscard]] Transport& transport() const { return *transport_; }
  [[nodiscard]] Seconds patience() const { return patience_; }
  /// As in "the all-gather of head among ranks 0, 2".
  [[nodiscard]] std::string describe(const std::string& what) const;

  /// Every rank's bytes, of which rank r has `sizes[r]`.
  std::vector<std::string> gather_bytes(std::string own, std::span<const int64_t> sizes,
                                        const std::string& what);
  /// The same, where all have as many.
  std::vector<std::string> gather_bytes(const std::string& own, const std::string& what) {
    return gather_bytes(own, std::vector(size(), std::ssize(own)), what);
  }

  Pending all_reduce(const Tensor& from, const Tensor& to, Reduction reduction,
                     const std::string& what) override;
  Pending all_gather(const Tensor& part, const Tensor& whole, const std::string& what) override;
  Pending reduce_scatter(const Tensor& whole, const Tensor& part, const std::string& what) override;
  Pending all_to_all(std::span<const Tensor> sent, std::span<const Tensor> received,
                     const std::string& what) override;

 private:
  struct Flight {
    std::unique_ptr<Transport::Exchange> exchange;
    std::shared_ptr<const void> scratch;
  };

  /// `swap_with(r)` gives the bytes for and from the group's rank r. They are the caller's, or in `scratch`.
  Pending exchange(const std::function<Transport::Swap(int)>& swap_with, const std::string& what,
                   const std::shared_ptr<const void>& scratch = {});
  void await(Transport::Exchange& exchange, const std::string& what) const;
  /// `out` gets the reduction of what each rank sends this one.
  Pending reduce(const std::function<Tensor(int)>& sent_to, const Tensor& out, Reduction reduction,
                 const std::string& what);

  Transport* transport_;
  std::vector<int> members_;
  int rank_;
  Seconds patience_;
  /// One that nobody waits for stays here, since the transport may still write to it.
  std::list<Flight> flights_;
};

}  // namespace weft::distributed
