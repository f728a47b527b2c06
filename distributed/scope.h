// Keeps the ranks' backward passes in step when their losses depend on different collectives.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "weft/distributed/communicator.h"
#include "weft/nn/autograd/variable.h"

namespace weft::distributed {

/// As `Tape::record`, for a `step` that communicates: it runs on every rank of the group if a gradient
/// reaches the output on any.
nn::Variable record_collective(const Communicator& group, const std::string& what, const Tensor& output,
                               std::function<void(const Tensor& dout)> step);

/// Spans one forward pass, and checks that its backward can run on all ranks together.
class CollectiveScope {
 public:
  explicit CollectiveScope(const Communicator& group);

  /// How many collectives have been put on the tape since the scope began.
  [[nodiscard]] int64_t recorded() const;

  /// Every rank calls this before backward. If the ranks have recorded different numbers of collectives, or
  /// one's loss is not a scalar, all of them get a ProtocolError.
  void complete(const Tensor& loss) const;

 private:
  Communicator group_;
  int64_t first_;
};

}  // namespace weft::distributed
