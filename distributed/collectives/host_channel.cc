#include "weft/distributed/collectives/host_channel.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <optional>
#include <thread>
#include <utility>

#include "weft/ops/streaming.h"

namespace weft::distributed {
namespace {

using namespace dsl;

void combine_kernel(const In& parts, const Out& out, bool add, int64_t extent) {
  const DType exact = is_float(parts.dtype()) ? f32 : parts.dtype();
  for (const Scalar at : tiles(out.size(0), extent)) {
    Tile result = parts[0].load({at}, {extent}).to(exact);
    for (const Scalar rank : range(1, parts.size(0))) {
      const Tile part = parts[rank].load({at}, {extent}).to(exact);
      result = add ? result + part : maximum(result, part);
    }
    out.store({at}, result);
  }
}

std::span<std::byte> bytes_of(const Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data()), tensor.bytes()};
}

}  // namespace

HostChannel::HostChannel(Transport* transport, std::vector<int> members, Seconds patience)
    : transport_(transport),
      members_(std::move(members)),
      rank_(std::ranges::find(members_, transport == nullptr ? 0 : transport->rank()) - members_.begin()),
      patience_(patience) {}

std::string HostChannel::describe(const std::string& what) const {
  constexpr int kMostListed = 8;
  return absl::StrCat("the ", what, " among ranks ",
                      size() <= kMostListed
                          ? absl::StrJoin(members_, ", ")
                          : absl::StrCat(members_[0], ", ", members_[1], ", ... ", members_.back()));
}

Pending HostChannel::exchange(const std::function<Transport::Swap(int)>& swap_with, const std::string& what,
                              const std::shared_ptr<const void>& scratch) {
  const Transport::Swap own = swap_with(rank_);
  if (own.sent.data() != own.received.data()) std::ranges::copy(own.sent, own.received.begin());
  if (size() == 1) return {};

  std::vector<Transport::Swap> swaps;
  // Each rank starts with its neighbour, so that they do not all turn to one at once.
  for (int distance = 1; distance < size(); ++distance) {
    const int other = (rank_ + distance) % size();
    swaps.push_back(swap_with(other));
    swaps.back().peer = members_[other];
  }
  const auto tag = static_cast<int>(std::hash<std::string>()(what) % Transport::kTags);
  const auto flight = flights_.insert(flights_.end(), {transport_->start(swaps, tag), scratch});
  return Pending([this, flight, what] {
    await(*flight->exchange, what);
    flights_.erase(flight);
  });
}

void HostChannel::await(Transport::Exchange& exchange, const std::string& what) const {
  // A rank that waits long sleeps, and leaves its core to the one that it waits for.
  constexpr Seconds kEager{1e-3};
  constexpr Seconds kLongestNap{5e-4};
  const auto start = std::chrono::steady_clock::now();
  try {
    while (const std::optional<int> peer = exchange.waiting_for()) {
      const Seconds waited = std::chrono::steady_clock::now() - start;
      if (waited > patience_)
        throw CollectiveError(absl::StrCat("it has waited ", patience_.count(), " s for rank ", *peer));
      if (waited < kEager) {
        std::this_thread::yield();
      } else {
        std::this_thread::sleep_for(std::min(waited / 64, kLongestNap));
      }
    }
  } catch (const ProtocolError& error) {
    throw ProtocolError(absl::StrCat(describe(what), " failed: ", error.what()));
  } catch (const CollectiveError& error) {
    throw CollectiveError(absl::StrCat(describe(what), " failed: ", error.what()));
  }
}

std::vector<std::string> HostChannel::gather_bytes(std::string own, std::span<const int64_t> sizes,
                                                   const std::string& what) {
  const auto all = std::make_shared<std::vector<std::string>>();
  for (const int64_t size : sizes) all->emplace_back(size, '\0');
  all->at(rank_) = std::move(own);
  const auto bytes = [&](int rank) { return std::as_writable_bytes(std::span(all->at(rank))); };
  exchange([&](int rank) { return Transport::Swap{.sent = bytes(rank_), .received = bytes(rank)}; }, what,
           all)
      .wait();
  return std::move(*all);
}

Pending HostChannel::reduce(const std::function<Tensor(int)>& sent_to, const Tensor& out, Reduction reduction,
                            const std::string& what) {
  const Tensor parts = Tensor::empty({size(), out.elements()}, out.dtype(), out.device());
  const auto swap_with = [&](int rank) {
    return Transport::Swap{.sent = bytes_of(sent_to(rank)), .received = bytes_of(parts.select(0, rank))};
  };
  return Pending(
      [=, arrival = std::make_shared<Pending>(exchange(swap_with, what, std::make_shared<Tensor>(parts)))] {
        arrival->wait();
        launch(combine_kernel, parts, out, reduction == Reduction::sum,
               ops::tile_elements(out.device(), /*per_thread=*/16));
      });
}

Pending HostChannel::all_reduce(const Tensor& from, const Tensor& to, Reduction reduction,
                                const std::string& what) {
  constexpr size_t kMostBytesInOneRound = size_t{1} << 16;
  if (from.bytes() * size() <= kMostBytesInOneRound)
    return reduce([&](int /*rank*/) { return from; }, to, reduction, what);

  const auto share = [&](const Tensor& tensor, int rank) {
    return tensor.slice(0, tensor.size(0) * rank / size(), tensor.size(0) * (rank + 1) / size());
  };
  const Tensor own = share(to, rank_);
  reduce([&](int rank) { return share(from, rank); }, own, reduction, what).wait();
  return exchange(
      [&](int rank) { return Transport::Swap{.sent = bytes_of(own), .received = bytes_of(share(to, rank))}; },
      what);
}

Pending HostChannel::all_gather(const Tensor& part, const Tensor& whole, const std::string& what) {
  const Tensor parts = whole.reshape({size(), part.elements()});
  return exchange(
      [&](int rank) {
        return Transport::Swap{.sent = bytes_of(part), .received = bytes_of(parts.select(0, rank))};
      },
      what);
}

Pending HostChannel::reduce_scatter(const Tensor& whole, const Tensor& part, const std::string& what) {
  const Tensor parts = whole.reshape({size(), part.elements()});
  return reduce([&](int rank) { return parts.select(0, rank); }, part, Reduction::sum, what);
}

Pending HostChannel::all_to_all(std::span<const Tensor> sent, std::span<const Tensor> received,
                                const std::string& what) {
  return exchange(
      [&](int rank) {
        return Transport::Swap{.sent = bytes_of(sent[rank]), .received = bytes_of(received[rank])};
      },
      what);
}

}  // namespace weft::distributed
