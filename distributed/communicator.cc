#include "weft/distributed/communicator.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <list>
#include <map>
#include <numeric>
#include <optional>
#include <set>

#include "weft/distributed/collectives/host_channel.h"
#include "weft/distributed/collectives/mirror.h"
#include "weft/distributed/collectives/nccl_channel.h"
#include "weft/distributed/parallel/static_step.h"
#include "weft/jit/runtime/meta_device.h"
#include "weft/jit/runtime/reservation.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::distributed {

struct Communicator::Group {
  Group(Transport* transport, const std::vector<int>& members, Seconds patience, GpuConnector* connector)
      : hosts(transport, members, patience), connector(connector) {}

  Channel& channel(Device device) {
    if (!gpus) {
      gpus = mirrored_channel(hosts.transport(), hosts.members(), device);
      if (!gpus && device.is_cuda()) gpus = connector->connect(hosts, device);
      if (gpus) gpu = device;
    }
    if (!device.is_cuda() && device != gpu) return hosts;
    if (device != gpu) {
      throw DeviceError(absl::StrCat("a collective has tensors on ", device.info().id,
                                     ", and this rank has joined its group with ", gpu->info().id));
    }
    return *gpus;
  }

  /// Starts a collective that reads `from` and writes `to`. A rank alone only copies.
  Pending start(const Tensor& from, const Tensor& to, const std::function<Pending(Channel&)>& collective) {
    if (hosts.size() == 1) {
      if (from.data() != to.data()) ops::copy(from, to);
      return {};
    }
    if (jit::is_meta(from.device())) {
      // It holds what a real collective holds. To reduce, the host's channel receives every rank's part.
      const bool receives_all = !from.device().is_cuda() && to.elements() < from.elements();
      const Tensor parts = receives_all ? Tensor::empty_like(from) : Tensor();
      return Pending([from, to, parts] {});
    }
    const auto held = in_use.insert(in_use.end(), {from, to});
    Channel& links = channel(from.device());
    const auto reserved = std::make_shared<jit::Reservation>(links.multiprocessors());
    return Pending([this, held, reserved, pending = std::make_shared<Pending>(collective(links))] {
      pending->wait();
      in_use.erase(held);
    });
  }

  std::list<std::pair<Tensor, Tensor>> in_use;
  HostChannel hosts;
  GpuConnector* connector;
  std::optional<Device> gpu;
  std::unique_ptr<Channel> gpus;
};

struct Communicator::World {
  std::shared_ptr<Transport> transport;
  Seconds patience{};
  PassState passes;
  Traffic traffic;
  GpuConnector connector;
  /// Handles to the same ranks share a group, and so a connection of their GPUs.
  std::map<std::vector<int>, Group> groups;

  /// NCCL's ranks part together, so all take their groups in one order.
  ~World() {
    while (!groups.empty()) groups.erase(groups.begin());
  }
};

namespace {

std::vector<int> all_ranks(const Transport* transport) {
  if (transport == nullptr) throw ValueError("Communicator: the transport is null");
  std::vector<int> ranks(transport->size());
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

/// Both flat. `to` has `to_parts` elements for each `from_parts` of `from`.
std::pair<Tensor, Tensor> checked(const std::string& what, const Tensor& from, int from_parts,
                                  const Tensor& to, int to_parts) {
  ops::Check check(what);
  const std::pair flat{check.flat("the input", from), check.flat("the output", to)};
  check.tensor("the output", to, to.shape(), from.dtype());
  if (from.elements() * to_parts != to.elements() * from_parts) {
    throw ShapeError(check.message(absl::StrCat(
        "the input has shape ", to_string(from.shape()), " and the output ", to_string(to.shape()),
        ", which need elements in the ratio ", from_parts, " to ", to_parts)));
  }
  return flat;
}

/// The flat runs of `rows[r]` rows.
std::vector<Tensor> split_rows(ops::Check& check, const char* name, const Tensor& tensor,
                               std::span<const int64_t> rows, int ranks) {
  const Tensor flat = check.flat(name, tensor);
  const int64_t total = std::accumulate(rows.begin(), rows.end(), int64_t{0});
  if (std::ssize(rows) != ranks || std::ranges::min(rows) < 0 || tensor.rank() == 0 ||
      tensor.size(0) != total) {
    throw ShapeError(
        check.message(absl::StrCat(name, " has shape ", to_string(tensor.shape()), ", which the counts [",
                                   absl::StrJoin(rows, ", "), "] need to divide among ", ranks, " ranks")));
  }
  const int64_t width = total == 0 ? 0 : flat.elements() / total;
  std::vector<Tensor> runs;
  int64_t row = 0;
  for (const int64_t count : rows) {
    runs.push_back(flat.slice(0, row * width, (row + count) * width));
    row += count;
  }
  return runs;
}

void need_reducible(const std::string& name, DType dtype) {
  if (dtype == boolean) throw DTypeError(name + ": the tensors are boolean, need to hold numbers");
  if (ir::info(dtype).nccl < 0)
    throw DTypeError(name + ": the tensors are " + to_string(dtype) + ", which NCCL lacks; cast them to i32");
}

}  // namespace

Communicator::Communicator() : Communicator(std::make_shared<World>(), {0}) {}

Communicator::Communicator(std::shared_ptr<Transport> transport, Seconds patience)
    : Communicator(std::make_shared<World>(transport, patience), all_ranks(transport.get())) {}

Communicator::Communicator(std::shared_ptr<World> world, const std::vector<int>& members)
    : world_(std::move(world)),
      group_(
          &world_->groups
               .try_emplace(members, world_->transport.get(), members, world_->patience, &world_->connector)
               .first->second) {}

int Communicator::rank() const { return group_->hosts.rank(); }
int Communicator::size() const { return group_->hosts.size(); }
Traffic Communicator::take_traffic() const { return std::exchange(world_->traffic, {}); }

PassState& pass_state(const Communicator& group) { return group.world_->passes; }

Communicator Communicator::group(const std::vector<int>& ranks) const {
  const std::set<int> distinct(ranks.begin(), ranks.end());
  if (!distinct.contains(rank()) || distinct.size() != ranks.size() || *distinct.begin() < 0 ||
      *distinct.rbegin() >= size()) {
    throw ProtocolError(absl::StrCat("the group [", absl::StrJoin(ranks, ", "),
                                     "] needs different ranks below ", size(), ", with the caller, ", rank(),
                                     ", among them"));
  }
  std::vector<int> members;
  for (const int rank : ranks) members.push_back(group_->hosts.members()[rank]);
  return {world_, members};
}

void Communicator::all_reduce(const Tensor& from, const Tensor& to, const std::string& what,
                              Reduction reduction) const {
  const std::string name = "all-reduce of " + what;
  const auto [in, out] = checked(name, from, 1, to, 1);
  need_reducible(name, in.dtype());
  world_->traffic.all_reduce += 2 * in.bytes() * (size() - 1) / size();
  group_->start(in, out, [&](Channel& channel) { return channel.all_reduce(in, out, reduction, name); })
      .wait();
}

Pending Communicator::start_all_gather(const Tensor& part, const Tensor& whole,
                                       const std::string& what) const {
  const std::string name = "all-gather of " + what;
  const auto [in, out] = checked(name, part, 1, whole, size());
  world_->traffic.all_gather += in.bytes() * (size() - 1);
  return group_->start(in, out, [&](Channel& channel) { return channel.all_gather(in, out, name); });
}

Pending Communicator::start_reduce_scatter(const Tensor& whole, const Tensor& part,
                                           const std::string& what) const {
  const std::string name = "reduce-scatter of " + what;
  const auto [in, out] = checked(name, whole, size(), part, 1);
  need_reducible(name, in.dtype());
  world_->traffic.reduce_scatter += out.bytes() * (size() - 1);
  return group_->start(in, out, [&](Channel& channel) { return channel.reduce_scatter(in, out, name); });
}

void Communicator::all_to_all(const Tensor& sent, std::span<const int64_t> sent_rows, const Tensor& received,
                              std::span<const int64_t> received_rows, const std::string& what) const {
  const std::string name = "all-to-all of " + what;
  ops::Check check(name);
  const std::vector<Tensor> out = split_rows(check, "the input", sent, sent_rows, size());
  const std::vector<Tensor> in = split_rows(check, "the output", received, received_rows, size());
  Shape shape = sent.shape();
  shape.front() = received.size(0) - received_rows[rank()] + sent_rows[rank()];
  check.tensor("the output", received, shape, sent.dtype());
  world_->traffic.all_to_all += sent.bytes() - out[rank()].bytes();
  group_->start(sent, received, [&](Channel& channel) { return channel.all_to_all(out, in, name); }).wait();
}

void Communicator::barrier(const std::string& what) const {
  group_->hosts.gather_bytes("", "barrier for " + what);
}

std::vector<int64_t> Communicator::all_gather(std::span<const int64_t> values,
                                              const std::string& what) const {
  const std::string own(reinterpret_cast<const char*>(values.data()), values.size_bytes());
  const std::string joined = absl::StrJoin(group_->hosts.gather_bytes(own, "exchange of " + what), "");
  std::vector<int64_t> all(values.size() * size());
  std::ranges::copy(joined, reinterpret_cast<char*>(all.data()));
  return all;
}

std::vector<std::string> Communicator::all_gather(const std::string& text, const std::string& what) const {
  return group_->hosts.gather_bytes(text, all_gather(std::array{std::ssize(text)}, what),
                                    "exchange of " + what);
}

std::string Communicator::broadcast(const std::string& text, const std::string& what) const {
  return all_gather(rank() == 0 ? text : std::string(), what).front();
}

int64_t Communicator::sum(int64_t value, const std::string& what) const {
  const std::vector<int64_t> all = all_gather(std::array{value}, what);
  return std::accumulate(all.begin(), all.end(), int64_t{0});
}

int64_t Communicator::minimum(int64_t value, const std::string& what) const {
  return std::ranges::min(all_gather(std::array{value}, what));
}

std::vector<bool> Communicator::any(const std::vector<bool>& flags, const std::string& what) const {
  if (size() == 1) return flags;
  const std::vector<int64_t> all = all_gather(std::vector<int64_t>(flags.begin(), flags.end()), what);
  std::vector<bool> set(flags.size());
  for (size_t i = 0; i < all.size(); ++i) {
    if (all[i] != 0) set[i % flags.size()] = true;
  }
  return set;
}

}  // namespace weft::distributed
