// Communicators, meshes, scopes and regions.
#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <thread>

#include "weft/distributed/mesh.h"
#include "weft/distributed/regions.h"
#include "weft/distributed/scope.h"
#include "weft/nn/autograd/tape.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/tests/distributed/launched.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/ranks.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using namespace distributed;
using nn::Parameter;
using nn::Variable;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

/// first, first + step, ...
Array ramp(const Shape& shape, double first, double step = 1) {
  Array array = Array::filled(shape);
  for (size_t i = 0; i < array.values.size(); ++i) array.values[i] = first + step * static_cast<double>(i);
  return array;
}

int sum_of_ranks(const Communicator& world) { return world.size() * (world.size() - 1) / 2; }

TEST(Ranks, AllReduceSumsAndTakesMaxima) {
  in_each_world([](const Communicator& world, Device device) {
    // The longest is summed in shares, which are uneven.
    for (const auto& [dtype, count] : {std::pair{f32, 0}, {bf16, 5}, {f32, 50021}}) {
      const Tensor x = ramp({count}, world.rank()).to(device, dtype);
      const Tensor largest = Tensor::empty({count}, dtype, device);
      world.all_reduce(x, largest, "x", Reduction::maximum);
      world.all_reduce(x, x, "x");
      EXPECT_THAT(largest, IsExactly(ramp({count}, world.size() - 1)));
      EXPECT_THAT(x, IsExactly(ramp({count}, sum_of_ranks(world), world.size())));
    }
    constexpr int64_t kNoFloat = (int64_t{1} << 55) + 1;
    const Tensor count = Tensor::from_integers(std::array{kNoFloat}, {}, i64, device);
    world.all_reduce(count, count, "a count");
    EXPECT_THAT(count.to_integers(), ElementsAre(kNoFloat * world.size()));
    EXPECT_EQ(world.sum(kNoFloat, "a count"), kNoFloat * world.size());
  });
}

TEST(Ranks, GatherAndScatterKeepRankOrderWhileBothAreUnderWay) {
  in_each_world([](const Communicator& world, Device device) {
    const int ranks = world.size();
    const Tensor whole = Tensor::empty({ranks, 7}, u8, device);
    const Tensor part = Tensor::empty({7}, f32, device);
    Pending gather = world.start_all_gather(ramp({7}, 7 * world.rank()).to(device, u8), whole, "a");
    Pending scatter = world.start_reduce_scatter(ramp({ranks, 7}, world.rank()).to(device), part, "b");
    scatter.wait();
    gather.wait();
    EXPECT_THAT(whole, IsExactly(ramp({ranks, 7}, 0)));
    EXPECT_THAT(part, IsExactly(ramp({7}, sum_of_ranks(world) + 7 * ranks * world.rank(), ranks)));
    EXPECT_THAT(message_of<ShapeError>([&] { world.all_gather(part, part.slice(0, 0, 5), "c"); }),
                HasSubstr("all-gather of c: the input has shape [7] and the output [5]"));
  });
}

TEST(Ranks, AllToAllTakesAnyCounts) {
  in_each_world([](const Communicator& world, Device device) {
    // Each rank sends r rows to rank r, so rank 0 gets nothing.
    std::vector<int64_t> sent_rows(world.size());
    std::iota(sent_rows.begin(), sent_rows.end(), 0);
    const int64_t rows = world.rank();
    const Tensor received = Tensor::empty({rows * world.size(), 2}, f32, device);
    world.all_to_all(ramp({sum_of_ranks(world), 2}, 100 * world.rank()).to(device), sent_rows, received,
                     std::vector(world.size(), rows), "rows");
    for (int from = 0; from < world.size(); ++from) {
      EXPECT_THAT(received.slice(0, from * rows, (from + 1) * rows),
                  IsExactly(ramp({rows, 2}, 100 * from + rows * (rows - 1))));
    }
  });
}

TEST(Ranks, HostsShareValuesInGroupsOfAnyOrder) {
  in_each_world([](const Communicator& world, Device /*device*/) {
    std::vector<int> backwards(world.size());
    std::iota(backwards.rbegin(), backwards.rend(), 0);
    const Communicator group = world.group(backwards);
    EXPECT_EQ(group.rank(), world.size() - 1 - world.rank());
    const std::vector<std::string> texts = group.all_gather(std::string(world.rank(), 'x'), "texts");
    for (int rank = 0; rank < group.size(); ++rank) EXPECT_EQ(texts[rank], std::string(backwards[rank], 'x'));
    EXPECT_EQ(group.broadcast(std::to_string(world.rank()), "a text"), std::to_string(world.size() - 1));
    EXPECT_EQ(world.minimum(-world.rank(), "a number"), 1 - world.size());
    EXPECT_THAT(world.any({false, group.rank() == 0}, "flags"), ElementsAre(false, true));
    EXPECT_THROW(static_cast<void>(world.group({world.rank(), world.size()})), ProtocolError);
  });
}

TEST(Ranks, RanksInDifferentCollectivesAreTold) {
  in_each_world([](const Communicator& world, Device /*device*/) {
    if (world.size() < 2 || world.rank() >= 2) return;
    const Communicator pair = world.group({0, 1});
    EXPECT_THAT(message_of<ProtocolError>([&] { pair.barrier(pair.rank() == 0 ? "one" : "another"); }),
                HasSubstr("among ranks 0, 1 failed: rank " + std::to_string(1 - pair.rank())));
    const std::vector<int64_t> values(1 + pair.rank());
    EXPECT_THROW(static_cast<void>(pair.all_gather(values, "values")), ProtocolError);
  });
}

TEST(Communicator, ACollectiveThatWaitsTooLongNamesItself) {
  const auto work = [](const Communicator& world) {
    const Tensor x = scalar(1, Device::cpu());
    if (world.rank() == 0) world.all_reduce(x, x, "the loss");
  };
  EXPECT_EQ(message_of<CollectiveError>([&] { on_ranks(2, work, Seconds(0.01)); }),
            "the all-reduce of the loss among ranks 0, 1 failed: it has waited 0.01 s for rank 1");
}

// tests/distributed/run starts this one alone, and expects the job to end with the collective's name.
TEST(Stuck, DISABLED_OnTheGpu) {
  in_each_world([](const Communicator& world, Device device) {
    const Tensor x = scalar(1, device);
    world.all_reduce(x, x, "a number");
    if (world.rank() == 0) world.all_reduce(x, x, "what rank 1 lacks");
    device.synchronize();
    std::this_thread::sleep_for(Seconds(60));
    FAIL() << "the job is still running";
  });
}

// It needs 2 ranks and 5 GiB, so tests/distributed/run starts it only on a host that has them.
TEST(Huge, DISABLED_MoreBytesThanAnIntCounts) {
  in_each_world([](const Communicator& world, Device device) {
    constexpr int64_t kBytes = (int64_t{1} << 31) + 3;
    const bool sends = world.rank() == 0;
    const Tensor bytes = Tensor::zeros({kBytes}, u8, device);
    const std::array<int64_t, 4> marks{0, int64_t{1} << 30, int64_t{1} << 31, kBytes - 1};
    for (size_t i = 0; sends && i < marks.size(); ++i)
      bytes.slice(0, marks[i], marks[i] + 1).upload(std::array{std::byte(i + 1)});
    const Tensor none = bytes.slice(0, 0, 0);
    world.all_to_all(sends ? bytes : none, std::vector<int64_t>{0, sends ? kBytes : 0}, sends ? none : bytes,
                     std::vector<int64_t>{sends ? 0 : kBytes, 0}, "many bytes");
    for (size_t i = 0; i < marks.size(); ++i)
      EXPECT_THAT(bytes.select(0, marks[i]).to_integers(), ElementsAre(i + 1));
  });
}

TEST(Mesh, GroupsFollowTheAxesAndSizesThatDoNotFitAreRefused) {
  on_ranks(8, [](const Communicator& world) {
    const Mesh mesh(world, {.replicas = 2, .tensors = 2});
    const auto members = [&](const Communicator& group) {
      return group.all_gather(std::array<int64_t, 1>{world.rank()}, "ranks");
    };
    const std::array groups{members(mesh.group({Axis::tensor})), members(mesh.group({Axis::shard})),
                            members(mesh.group({Axis::replica})), members(mesh.data())};
    if (world.rank() != 5) return;
    EXPECT_THAT(groups, ElementsAre(ElementsAre(4, 5), ElementsAre(5, 7), ElementsAre(1, 5),
                                    ElementsAre(1, 3, 5, 7)));
    EXPECT_EQ(to_string(mesh.shape()), "2 replicas x 2 shards x 2 tensor ranks");
    EXPECT_THAT(message_of<ValueError>([&] { Mesh(world, {.experts = 3, .tensors = 2}); }),
                HasSubstr("1 x 3 x 2 = 6, to divide the number of ranks, 8"));
  });
}

TEST(Ranks, RegionOperationsAndTheirGradients) {
  in_each_world([](const Communicator& world, Device device) {
    const int ranks = world.size();
    // Gives the output and the input's gradient.
    const auto run = [&](const auto& operation, const Array& x, const Array& dout) {
      nn::Tape tape;
      const Variable input = Variable::tracked(x.to(device));
      const Variable output = operation(input);
      output.gradient().add(dout.to(device));
      tape.backward();
      return std::pair{Array(output.value()), input.gradient().value()};
    };
    const Array own = ramp({2, 3}, world.rank());
    const Array sum = ramp({2, 3}, sum_of_ranks(world), ranks);
    const Array common = ramp({2, 3}, 10);
    const Array wide = ramp({2, 3 * ranks}, 0);
    const Array columns = wide.to(device).slice(1, 3 * world.rank(), 3 * world.rank() + 3);
    const auto is = [](const Array& output, const Array& gradient) {
      return testing::Pair(testing::Field(&Array::values, output.values), IsExactly(gradient));
    };
    EXPECT_THAT(run([&](const Variable& x) { return copy_to(x, world); }, common, own), is(common, sum));
    EXPECT_THAT(run([&](const Variable& x) { return reduce_from(x, world); }, own, common), is(sum, common));
    EXPECT_THAT(run([&](const Variable& x) { return scatter_to(x, 1, world); }, wide, columns),
                is(columns, wide));
    EXPECT_THAT(run([&](const Variable& x) { return gather_from(x, -1, world); }, columns, wide),
                is(wide, columns));

    EXPECT_THROW(copy_to(Variable(scalar(1, device)), world), ShapeError);
    EXPECT_THROW(scatter_to(Variable(Tensor::empty({0}, f32, device)), 0, world), ShapeError);
    if (ranks == 1) return;
    EXPECT_THAT(message_of<ShapeError>(
                    [&] { scatter_to(Variable(Tensor::empty({ranks + 1}, f32, device)), 0, world); }),
                HasSubstr("to divide into " + std::to_string(ranks) + " parts"));
  });
}

TEST(Ranks, ACollectiveThatOthersUseIsAnchoredAndOneThatNobodyUsesStaysOut) {
  in_each_world([](const Communicator& world, Device device) {
    const Variable used = Variable::tracked(Array({2}, {INFINITY, NAN}).to(device));
    const Variable unused = Variable::tracked(used.value());
    nn::Tape tape;
    const CollectiveScope scope(world);
    const Variable copy = copy_to(used, world);
    copy_to(unused, world);
    if (world.rank() == 0) copy.gradient().add(ramp({2}, 1).to(device));
    EXPECT_EQ(scope.recorded(), world.size() == 1 ? 0 : 2);
    scope.complete(scalar(0, device));
    tape.backward();
    EXPECT_THAT(used.gradient().value(), IsExactly(ramp({2}, 1)));
    EXPECT_FALSE(unused.gradient().value().defined());

    EXPECT_EQ(message_of<ProtocolError>(
                  [&] { scope.complete(world.rank() == 0 ? used.value() : scalar(0, device)); }),
              "the loss of rank 0 is not a scalar");
    if (world.size() == 1) return;
    if (world.rank() == 1) copy_to(used, world);
    EXPECT_THAT(message_of<ProtocolError>([&] { scope.complete(scalar(0, device)); }),
                AllOf(HasSubstr("rank 0 has recorded 2"), HasSubstr("rank 1 has recorded 3")));
  });
}

struct Assorted : nn::Module {
  explicit Assorted(Device device)
      : weight(ramp({3}, 0).to(device, bf16)),
        alias(weight),
        gain(scalar(2, device)),
        frozen(ramp({3}, 0).to(device), /*trainable=*/false),
        packed(Parameter::quantized(ramp({3}, 0).to(device, u8), "nf4")) {}

  void members(const nn::Visitor& visit) override {
    visit("weight", weight);
    visit("alias", alias);
    visit("gain", gain);
    visit("frozen", frozen);
    visit("packed", packed);
  }

  Parameter weight, alias, gain, frozen, packed;
};

TEST(Ranks, AReplicatedModuleSumsEachTiesGradientOnce) {
  in_each_world([](const Communicator& world, Device device) {
    Assorted module(device);
    nn::Tape tape;
    const CollectiveScope scope(world);
    const Assorted copy = copy_replicated_module_to_region(module, world);
    EXPECT_EQ(scope.recorded(), 2);
    EXPECT_EQ(copy.weight.id(), module.weight.id());
    EXPECT_EQ(copy.weight.value().data(), module.weight.value().data());
    EXPECT_FALSE(copy.frozen.trainable());
    EXPECT_EQ(copy.packed.quantization(), "nf4");
    EXPECT_EQ(copy.packed.value().data(), module.packed.value().data());
    copy.weight.gradient().add(ramp({3}, world.rank()).to(device));
    copy.alias.gradient().add(Array::filled({3}, 1000).to(device));
    copy.gain.gradient().add(scalar(3, device));
    tape.backward();
    EXPECT_THAT(module.weight.gradient().value(),
                IsExactly(ramp({3}, sum_of_ranks(world) + 1000 * world.size(), world.size())));
    EXPECT_THAT(module.gain.gradient().value(), IsExactly(Array::filled({}, 3 * world.size())));

    const auto with_alias = [&](const Parameter& alias) {
      module.alias = alias;
      return message_of<UserError>([&] { copy_replicated_module_to_region(module, world); });
    };
    const Parameter& weight = module.weight;
    EXPECT_EQ(with_alias(weight.frozen_alias()),
              "weight and alias share an id, but one is trainable and the other frozen");
    EXPECT_THAT(with_alias(weight.with_value(weight.value().unsqueeze(0))),
                HasSubstr("[3] and the other [1, 3]"));
    EXPECT_THAT(with_alias(weight.with_value(ops::cast(weight.value(), f32))),
                HasSubstr("bf16 and the other f32"));
    EXPECT_THAT(with_alias(weight.with_value(weight.value().to(Device::interpreter()))),
                HasSubstr("on interpreter"));
  });
}

}  // namespace
}  // namespace weft::test
