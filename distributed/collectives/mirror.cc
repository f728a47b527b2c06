#include "weft/distributed/collectives/mirror.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "weft/distributed/transport.h"

namespace weft::distributed {
namespace {

class Mirror final : public Transport {
 public:
  Mirror(int ranks, std::shared_ptr<const Links> links) : ranks_(ranks), links_(std::move(links)) {}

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

  /// All groups share one communication stream.
  std::unique_ptr<Channel> connect(const std::vector<int>& members, Device device) {
    if (!stream_) stream_.emplace(device);
    return emulated_channel(members, *stream_, links_);
  }

 private:
  struct Done final : Exchange {
    std::optional<int> waiting_for() override { return std::nullopt; }
  };

  int ranks_;
  std::shared_ptr<const Links> links_;
  std::optional<Stream> stream_;
};

}  // namespace

Communicator mirrored_world(int ranks, std::shared_ptr<const Links> links) {
  return {std::make_shared<Mirror>(ranks, std::move(links)), Seconds(1)};
}

std::unique_ptr<Channel> mirrored_channel(Transport& transport, const std::vector<int>& members,
                                          Device device) {
  auto* mirror = dynamic_cast<Mirror*>(&transport);
  return mirror == nullptr ? nullptr : mirror->connect(members, device);
}

}  // namespace weft::distributed
