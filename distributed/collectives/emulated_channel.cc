// A kernel has no clock, so it lasts by spinning. The first collective of each size is timed alone, without
// spinning, and the rest of its time is turned into spins at a rate that is measured once.
#include "weft/distributed/collectives/emulated_channel.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "weft/jit/launch.h"
#include "weft/jit/runtime/runtime.h"

namespace weft::distributed {
namespace {

constexpr int kLinkWarps = 16;
/// Over half of a multiprocessor's registers, so that neither a GEMM nor a second such block fits beside it.
constexpr int64_t kBallast = 64 * 32 * kLinkWarps;

/// Writes the sum of the `terms` rows of `from` to each row of `to`, and then spins.
void emulated_collective(const dsl::In& from, const dsl::Out& to, const std::optional<dsl::InOut>& ballast,
                         const dsl::Scalar& blocks, const dsl::Scalar& spins, int64_t terms) {
  using namespace dsl;
  const int64_t extent = int64_t{terms == 1 ? 64 : 16} * 32 * kLinkWarps / size_of(from.dtype());
  for (const Scalar block : grid(blocks).warps(kLinkWarps)) {
    for (const Scalar first : range(block * extent, to.size(1), blocks * extent)) {
      Tile total = from[0].load({first}, {extent});
      for (int64_t term = 1; term < terms; ++term)
        total = (total + from[term].load({first}, {extent})).to(total.dtype());
      for (const Scalar row : range(to.size(0))) to[row].store({first}, total);
    }
    if (!ballast) continue;
    const Tile held = (*ballast)[block].load({0}, {kBallast});
    Scalar chain = 0.0F;
    for ([[maybe_unused]] const Scalar spin : range(spins)) chain = sqrt(chain + 1);
    (*ballast)[block].store({0}, held * chain);
  }
}

class EmulatedChannel final : public Channel {
 public:
  EmulatedChannel(std::vector<int> members, const Stream& stream, std::shared_ptr<const Links> links)
      : members_(std::move(members)),
        stream_(stream),
        links_(std::move(links)),
        ballast_(Tensor::zeros({kCollectiveMultiprocessors, kBallast}, f32, stream.device())) {}

  [[nodiscard]] int multiprocessors() const override {
    return links_->are_free ? 0 : kCollectiveMultiprocessors;
  }

  Pending all_reduce(const Tensor& from, const Tensor& to, Reduction /*reduction*/,
                     const std::string& /*what*/) override {
    const int64_t moved = from.data() == to.data() ? 0 : from.elements();
    return start(from.slice(0, 0, moved).unsqueeze(0), to.slice(0, 0, moved).unsqueeze(0),
                 2 * others_share(from));
  }

  Pending all_gather(const Tensor& part, const Tensor& whole, const std::string& /*what*/) override {
    return start(part.unsqueeze(0), whole.reshape({size(), part.elements()}), others_share(whole));
  }

  Pending reduce_scatter(const Tensor& whole, const Tensor& part, const std::string& /*what*/) override {
    return start(whole.reshape({size(), part.elements()}), part.unsqueeze(0), others_share(whole));
  }

  /// The runs of each list lie end to end, and a mirrored rank sends as much as it is sent.
  Pending all_to_all(std::span<const Tensor> sent, std::span<const Tensor> received,
                     const std::string& /*what*/) override {
    int64_t elements = 0;
    for (const Tensor& run : sent) elements += run.elements();
    const auto joined = [&](const Tensor& first) {
      return Tensor::wrap(first.data(), {1, elements}, {}, first.dtype(), first.device());
    };
    const Tensor from = joined(sent.front());
    return start(from, joined(received.front()), others_share(from));
  }

 private:
  [[nodiscard]] int64_t size() const { return std::ssize(members_); }
  [[nodiscard]] double others_share(const Tensor& whole) const {
    return static_cast<double>(whole.bytes()) * (1 - 1 / static_cast<double>(size()));
  }

  /// A group that spans hosts shares its traffic among the network links of its ranks on each.
  [[nodiscard]] double bytes_per_second() const {
    const int64_t here =
        std::ranges::count_if(members_, [&](int rank) { return rank < links_->ranks_per_host; });
    const double network = links_->between_hosts * static_cast<double>(here);
    return 1e9 * (here == size() ? links_->within_host : std::min(links_->within_host, network));
  }

  void hold(const Tensor& from, const Tensor& to, int64_t spins) const {
    launch(emulated_collective, from, to, ballast_, kCollectiveMultiprocessors, spins, from.size(0));
  }

  /// The least of a few times, on an idle device.
  [[nodiscard]] double time_alone(const Tensor& from, const Tensor& to, int64_t spins) const {
    stream_.device().synchronize();
    double least = HUGE_VAL;
    for (int run = 0; run < 3; ++run) least = std::min(least, stream_.time([&] { hold(from, to, spins); }));
    return least;
  }

  int64_t spins_for(const Tensor& from, const Tensor& to, double seconds) {
    constexpr int64_t kTrialSpins = 20'000;
    // An all-to-all's size varies, so sizes that round alike share one time for each byte.
    const auto bytes = static_cast<double>(from.bytes() + to.bytes() + 1);
    const auto [known, is_new] =
        seconds_per_byte_.try_emplace({from.size(0), to.size(0), std::lround(16 * std::log2(bytes))});
    if (is_new) known->second = time_alone(from, to, 0) / bytes;
    const double moving = known->second * bytes;
    if (!seconds_per_spin_)
      seconds_per_spin_ = std::max(time_alone(from, to, kTrialSpins) - moving, 1e-5) / kTrialSpins;
    return std::llround(std::max(seconds - moving, 0.0) / *seconds_per_spin_);
  }

  Pending start(const Tensor& from, const Tensor& to, double sent_bytes) {
    const Device device = stream_.device();
    stream_.wait_for(Stream::current(device));
    const StreamScope scope(stream_);
    if (links_->are_free) {
      launch(emulated_collective, from, to, Tensor(), 2 * device.info().processors, 0, from.size(0));
    } else {
      hold(from, to, spins_for(from, to, links_->latency_seconds + sent_bytes / bytes_per_second()));
    }
    return Pending([device, done = stream_.queue().mark()] { done(Stream::current(device).queue()); });
  }

  std::vector<int> members_;
  Stream stream_;
  std::shared_ptr<const Links> links_;
  Tensor ballast_;
  std::map<std::tuple<int64_t, int64_t, int64_t>, double> seconds_per_byte_;
  std::optional<double> seconds_per_spin_;
};

}  // namespace

std::unique_ptr<Channel> emulated_channel(const std::vector<int>& members, const Stream& stream,
                                          std::shared_ptr<const Links> links) {
  return std::make_unique<EmulatedChannel>(members, stream, std::move(links));
}

}  // namespace weft::distributed
