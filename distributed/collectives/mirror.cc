#include "weft/distributed/collectives/mirror.h"

#include <algorithm>

#include "weft/distributed/transport.h"

namespace weft::distributed {
namespace {

class Mirror final : public Transport {
 public:
  explicit Mirror(int ranks) : ranks_(ranks) {}

  [[nodiscard]] int rank() const override { return 0; }
  [[nodiscard]] int size() const override { return ranks_; }

  std::unique_ptr<Exchange> start(std::span<const Swap> swaps, int /*tag*/) override {
    for (const Swap& swap : swaps) {
      if (swap.sent.size() != swap.received.size())
        throw ProtocolError("a mirrored rank can only send back as much as it is sent");
      std::ranges::copy(swap.sent, swap.received.begin());
    }
    return std::make_unique<Done>();
  }

  void abort(const std::string& message) override { throw CollectiveError(message); }

 private:
  struct Done final : Exchange {
    std::optional<int> waiting_for() override { return std::nullopt; }
  };

  int ranks_;
};

}  // namespace

Communicator mirrored_world(int ranks) { return {std::make_shared<Mirror>(ranks), Seconds(1)}; }

}  // namespace weft::distributed
