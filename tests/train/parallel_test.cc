// Tensor and expert parallelism against one process, and what a dry run foretells of them.
#include <cmath>
#include <numeric>

#include "weft/distributed/collectives/mirror.h"
#include "weft/distributed/model_plan.h"
#include "weft/distributed/transport.h"
#include "weft/jit/runtime/host_runtime.h"
#include "weft/jit/runtime/meta_device.h"
#include "weft/nn/adapt/adapt.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/named_arrays.h"
#include "weft/tests/support/ranks.h"
#include "weft/tests/support/tensors.h"
#include "weft/tests/train/program.h"
#include "weft/train/cli/setup.h"
#include "weft/train/dry_run.h"
#include "weft/train/model_source.h"

namespace weft::test {
namespace {

using distributed::Axis;
using distributed::Communicator;
using distributed::Mesh;
using distributed::MeshShape;
using distributed::Shard;
using distributed::ShardedBackbone;
using testing::HasSubstr;
using train::Batch;
using train::ModelSource;
using train::StepResult;
using train::Trainer;
using train::TrainerOptions;

ModelSource open(const std::string& name, const nn::Adaptation& adaptation = {}) {
  ModelSource source = ModelSource::open(test_data(name));
  source.adapt(adaptation);
  return source;
}

/// Three rows, so that four ranks leave one idle.
Batch rows() { return train::random_batch(3, 11, 32, 1); }

/// One rank's part of a model.
struct Part {
  Part(const ModelSource& source, const Mesh& mesh, const nn::WeightSource& weights,
       Device device = Device::cpu())
      : model(source.config->build({device, f32})), sharded(shard_model(*model, mesh, weights)) {}

  /// Every rank calls these.
  [[nodiscard]] Arrays gradients() const {
    Arrays arrays;
    for (const Shard& shard : sharded.shards()) {
      if (shard.parameter.trainable())
        arrays.emplace(shard.name, sharded.whole(shard, shard.parameter.gradient().value()));
    }
    return arrays;
  }

  std::unique_ptr<nn::LanguageModel> model;
  ShardedBackbone sharded;
};

void on_mesh(const MeshShape& shape, const std::function<void(const Mesh&)>& work) {
  on_ranks(shape.ranks(), [&](const Communicator& world) {
    SCOPED_TRACE(to_string(shape));
    work(Mesh(world, shape));
  });
}

/// The raw gradients and all that a step reports. Gives one process's report.
StepResult expect_same_on(const std::vector<MeshShape>& meshes, const ModelSource& source,
                          const nn::WeightSource& weights, const TrainerOptions& options = {}) {
  const Part alone(source, Mesh(), weights);
  StepResult expected = Trainer(alone.sharded, options).compute_gradients(rows()).wait();
  const Arrays gradients = alone.gradients();
  for (const MeshShape& shape : meshes) {
    on_mesh(shape, [&](const Mesh& mesh) {
      const Part part(source, mesh, weights);
      const StepResult result = Trainer(part.sharded, options).compute_gradients(rows()).wait();
      EXPECT_NEAR(result.loss, expected.loss, kF32Error * expected.loss);
      for (const auto loss : {&train::RouterReport::balance_loss, &train::RouterReport::z_loss}) {
        const double want = (expected.routers.*loss).value_or(0);
        EXPECT_NEAR((result.routers.*loss).value_or(0), want, kF32Error * want);
      }
      EXPECT_EQ(result.routers.expert_loads, expected.routers.expert_loads);
      expect_each_close(part.gradients(), gradients, kF32Error);
    });
  }
  return expected;
}

/// `source`'s weights, but for those whose names end in `suffix`.
nn::WeightSource replacing(const ModelSource& source, const std::string& suffix,
                           const std::function<void(const Tensor& out, int64_t offset)>& fill) {
  return [=, others = source.weights()](const std::string& name, const Tensor& out, int64_t offset) {
    name.ends_with(suffix) ? fill(out, offset) : others(name, out, offset);
  };
}

TEST(Parallel, RouterLossesLoadsAndRawGradientsAreTheSameOnEveryMesh) {
  const ModelSource source = open("glm4_moe");
  const TrainerOptions options{.routers = {.balance_weight = 0.5, .z_weight = 0.1}, .label_smoothing = 0.1F};
  const StepResult result = expect_same_on({{.experts = 2},
                                            {.experts = 4},
                                            {.tensors = 2},
                                            {.replicas = 2, .shards = 2, .experts = 2, .tensors = 2}},
                                           source, source.weights(), options);
  EXPECT_GT(result.routers.balance_loss.value_or(0), 0.5);
  EXPECT_GT(result.routers.z_loss.value_or(0), 0.5);
  ASSERT_EQ(std::ssize(result.routers.expert_loads), source.config->routers);
  for (const std::vector<int64_t>& loads : result.routers.expert_loads)
    EXPECT_EQ(std::reduce(loads.begin(), loads.end()), rows().tokens() * source.config->top_k);

  TrainerOptions frugal = options;
  frugal.recompute = true;
  frugal.micro_batch = 1;
  const StepResult again = expect_same_on({{.experts = 2, .tensors = 2}}, source, source.weights(), frugal);
  EXPECT_EQ(again.routers.expert_loads, result.routers.expert_loads);
  EXPECT_NEAR(again.routers.balance_loss.value_or(0), result.routers.balance_loss.value_or(0), kF32Error);
}

TEST(Parallel, SelectionBiasesFollowTheWholeStepsLoadsOnEveryMesh) {
  const ModelSource source = open("glm4_moe");
  for (const MeshShape& shape : {MeshShape{}, {.shards = 3}, {.experts = 2, .tensors = 2}}) {
    on_mesh(shape, [&](const Mesh& mesh) {
      const Part part(source, mesh, replacing(source, "selection_bias", [](const Tensor& out, int64_t) {
                        ops::fill(out, 0);
                      }));
      const StepResult result =
          Trainer(part.sharded, {.routers = {.bias_rate = 0.25F}}).step(rows(), 0).wait();
      const int64_t choices = rows().tokens() * source.config->top_k;
      Array expected = Array::filled({source.config->experts});
      for (int64_t e = 0; e < expected.size(0); ++e) {
        const int64_t shortfall = choices - result.routers.expert_loads.back()[e] * expected.size(0);
        if (shortfall != 0) expected(e) = shortfall > 0 ? 0.25 : -0.25;
      }
      EXPECT_GT(inner(expected, expected), 0);
      EXPECT_THAT(part.model->routers().back().selection_bias->value(), IsExactly(expected));
    });
  }
}

TEST(Parallel, ARankWhoseExpertsGetNoRowsStillJoinsEveryCollective) {
  // Equal logits go to the lowest ids.
  const ModelSource source = open("mixtral");
  const StepResult result =
      expect_same_on({{.experts = 2}}, source,
                     replacing(source, "router", [](const Tensor& out, int64_t) { ops::fill(out, 0); }));
  EXPECT_THAT(result.routers.expert_loads.front(), testing::ElementsAre(33, 33, 0, 0));
}

TEST(Parallel, AStepThatOverflowsIsDoneAgainAndDropsNoToken) {
  const ModelSource source = open("mixtral");
  const auto to_rank_0 = replacing(source, "router", [](const Tensor& out, int64_t) { ops::fill(out, 0); });
  for (const double capacity : {0.0, 0.01, 1.0})
    expect_same_on({{.experts = 2}, {.shards = 2, .experts = 2}}, source, to_rank_0,
                   {.expert_capacity = capacity});
  on_mesh({.experts = 2}, [&](const Mesh& mesh) {
    const Part part(source, mesh, to_rank_0);
    Trainer trainer(part.sharded, {.expert_capacity = 1});
    trainer.step(train::random_batch(2, 10, 32, 1), 0);
    EXPECT_EQ(trainer.expert_capacity(), 2 * 1.25);
  });
}

/// Each peer sends back what it is sent.
struct CountingTransport final : distributed::Transport {
  struct Done final : Exchange {
    std::optional<int> waiting_for() override { return std::nullopt; }
  };
  [[nodiscard]] int rank() const override { return 0; }
  [[nodiscard]] int size() const override { return 4; }
  std::unique_ptr<Exchange> start(std::span<const Swap> swaps, int /*tag*/) override {
    ++exchanges;
    for (const Swap& swap : swaps) std::ranges::copy(swap.sent, swap.received.begin());
    return std::make_unique<Done>();
  }
  void abort(const std::string& /*message*/) override {}

  int exchanges = 0;
};

// The tensors of a counting device never reach the transport, so all that does is the hosts' own.
TEST(Parallel, TheHostsExchangeNothingInAStaticStep) {
  const ModelSource source = open("mixtral");
  for (const MeshShape& shape : {MeshShape{.experts = 2}, {.experts = 2, .tensors = 2}}) {
    const auto transport = std::make_shared<CountingTransport>();
    const Part part(
        source, Mesh({transport, distributed::Seconds(1)}, shape), [](auto&&...) {},
        jit::meta_device(Device::cpu().info()));
    const auto exchanges_in_a_step = [&](const TrainerOptions& options) {
      Trainer trainer(part.sharded, options);
      transport->exchanges = 0;
      trainer.step(rows(), 0);
      return transport->exchanges;
    };
    EXPECT_EQ(exchanges_in_a_step({.micro_batch = 1}), 0);
    EXPECT_GT(exchanges_in_a_step({.objective = {train::cross_entropy_objective().forward}}), 0);
  }
}

TEST(Emulation, MirroredRanksGatherCopiesAndSumTheirOwnParts) {
  const Communicator world = distributed::mirrored_world(3);
  const Device cpu = Device::cpu();
  const Tensor whole = Tensor::empty({6}, f32, cpu);
  const Tensor part = Tensor::from_floats({1, 2}, {2}, f32, cpu);
  world.all_gather(part, whole, "a part");
  EXPECT_THAT(whole.to_floats(), testing::ElementsAre(1, 2, 1, 2, 1, 2));
  world.start_reduce_scatter(Tensor::from_floats({1, 2, 30, 40, 500, 600}, {6}, f32, cpu), part, "parts")
      .wait();
  EXPECT_THAT(part.to_floats(), testing::ElementsAre(531, 642));
}

TEST(Emulation, ThePlanCommandTimesAStepWithEitherExchange) {
  for (const char* capacity : {"1.5", "0"}) {
    const nn::Json plan =
        nn::Json::parse(succeed(weft({"plan", "--model", test_data("mixtral"), "--device", "cpu", "--ranks",
                                      "2", "--ep", "2", "--batch", "2", "--seq", "16", "--ep-capacity",
                                      capacity, "--measure", "--peak-tflops", "1e-3", "--json"})),
                        "the plan");
    EXPECT_NEAR(plan["tokens_per_second_per_rank"].number() * plan["emulated_seconds"].number(), 16, 0.1);
    EXPECT_GT(plan["free_link_seconds"].number(), 0);
    EXPECT_GT(plan["mfu"].number(), 0);
    EXPECT_EQ(plan["all_to_all_bytes"].integer() > 0, capacity == std::string("0"));
  }
}

TEST(Parallel, CopiesOnTensorRanksStayBitEqualAndCountOnceInTheNorm) {
  for (const char* family : {"qwen3_moe", "olmoe"}) {
    const ModelSource source = open(family);
    const double norm =
        Trainer(Part(source, Mesh(), source.weights()).sharded, {}).step(rows(), 0).wait().gradient_norm;
    on_mesh({.tensors = 2}, [&](const Mesh& mesh) {
      const Part part(source, mesh, source.weights());
      Trainer trainer(part.sharded, {});
      EXPECT_NEAR(trainer.step(rows(), 1e-2).wait().gradient_norm, norm, kF32Error * norm);
      for (int step = 0; step < 2; ++step) trainer.step(rows(), 1e-2);
      std::string copies;
      for (const auto& [name, parameter, piece] : part.sharded.shards()) {
        const bool is_copied =
            name.ends_with("norm") || name.ends_with("router") || name.ends_with("output.bias");
        EXPECT_EQ(piece.distribution().is_cut_along(Axis::tensor), !is_copied) << name;
        if (is_copied)
          copies.append(static_cast<const char*>(parameter.value().data()), parameter.value().bytes());
      }
      EXPECT_TRUE(mesh.world().broadcast(copies, "the copies") == copies);
    });
  }
}

TEST(Parallel, ATiedVocabularyThatDoesNotDivideIsPaddedOutsideTheSoftmax) {
  ModelSource source = open("qwen3_moe");
  source.set_field("pad_token_id", "20");
  source.set_field("vocab_size", "33");
  source.folder.clear();
  expect_same_on({{.tensors = 2}}, source, source.weights());

  source.set_field("vocab_size", "101");
  const Tensor hidden = randn({3, source.config->hidden}, Seed{1}, Device::cpu());
  const Tensor logits = Part(source, Mesh(), source.weights()).model->logits(nn::Variable(hidden)).value();
  on_mesh({.tensors = 2}, [&](const Mesh& mesh) {
    const Part part(source, mesh, source.weights());
    EXPECT_EQ(part.model->head_weight().value().size(0), 51);
    EXPECT_THAT(part.model->logits(nn::Variable(hidden)).value(), IsClose(logits, kF32Error));
    const Part zeros(source, mesh,
                     replacing(source, "embedding", [](const Tensor& out, int64_t) { ops::fill(out, 0); }));
    EXPECT_NEAR(Trainer(zeros.sharded, {}).compute_gradients(rows()).wait().loss, std::log(101), 1e-5);
  });

  source.set_field("num_attention_heads", "6");
  source.set_field("num_key_value_heads", "3");
  source.set_field("moe_intermediate_size", "48");
  expect_same_on({{.tensors = 3}}, source, source.weights());
}

nn::Adaptation adapters_over(std::optional<nn::Quantization> experts) {
  return {.experts = experts,
          .lora = nn::LoraOptions{.rank = 4},
          .targets = nn::lora_targets(*open("glm4_moe").config, {"attention", "experts", "mlp", "head"})};
}

TEST(Parallel, AdaptersOverFloatAndQuantizedExpertsGetOneProcesssGradients) {
  for (const std::optional<nn::Quantization>& experts :
       {std::optional<nn::Quantization>(), {{ops::Scheme::nf4, 8}}, {{ops::Scheme::awq, 8}}}) {
    SCOPED_TRACE(experts ? scheme_name(experts->scheme) : "float");
    const ModelSource source = open("glm4_moe", adapters_over(experts));
    // With b at its usual zeros, a would have no gradient.
    const auto draw = [](const Tensor& out, int64_t offset) {
      ops::fill_normal(out, {.deviation = 0.1F, .offset = offset});
    };
    expect_same_on({{.shards = 2, .experts = 2, .tensors = 2}}, source, replacing(source, ".b", draw));
  }
}

TEST(Parallel, Fp8IsExactUnderFsdpAndRoundsNoMoreOnOtherMeshes) {
  // Every token takes every expert, since a rounding that changed a router's choice would change far more.
  ModelSource source = open("qwen3_moe");
  source.set_field("num_experts_per_tok", "8");
  const TrainerOptions options{.recompute = true, .fp8 = true};
  expect_same_on({{.shards = 2}}, source, source.weights(), options);

  // Tensor parallelism cuts the blocks elsewhere. Expert parallelism takes a routing weight's gradient from
  // the forward GEMM's result, and one process takes it from the backward GEMM's.
  const auto gradients_on = [&](const Mesh& mesh, const TrainerOptions& with) {
    const Part part(source, mesh, source.weights());
    Trainer(part.sharded, with).compute_gradients(rows());
    return part.gradients();
  };
  const Arrays exact = gradients_on(Mesh(), {});
  const auto rounding_on = [&](const Mesh& mesh) {
    double squares = 0;
    for (const auto& [name, gradient] : gradients_on(mesh, options)) {
      const Array error = gradient + -1 * exact.at(name);
      for (const double difference : error.values) squares += difference * difference;
    }
    return std::sqrt(squares);
  };
  const double alone = rounding_on(Mesh());
  for (const MeshShape& shape : {MeshShape{.shards = 2, .experts = 2}, MeshShape{.tensors = 2}}) {
    on_mesh(shape, [&](const Mesh& mesh) {
      EXPECT_THAT(rounding_on(mesh) / alone, testing::AllOf(testing::Gt(0.7), testing::Lt(1.3)));
    });
  }
}

std::string refusal(const ModelSource& source, const MeshShape& shape) {
  return message_of<ValueError>(
      [&] { Part(source, Mesh(distributed::mirrored_world(shape.ranks()), shape), {}); });
}

TEST(Parallel, AMeshThatCannotFitIsRefusedWithTheSizes) {
  EXPECT_EQ(refusal(open("qwen3_moe"), {.experts = 3}),
            "3 expert-parallel ranks cannot divide the 8 experts of a layer");
  EXPECT_THAT(refusal(open("qwen3_moe"), {.tensors = 4}), HasSubstr("4 heads with 2 key-value heads"));
  EXPECT_THAT(refusal(open("qwen3_moe_odd"), {.tensors = 2}), HasSubstr("the experts' width of 9"));
  EXPECT_THAT(refusal(open("llama"), {.experts = 2}), HasSubstr("no routed experts"));
  EXPECT_THAT(refusal(open("qwen3_moe", {.experts = {{ops::Scheme::nf4, 64}}}), {.tensors = 2}),
              HasSubstr("width of 32 without cutting an NF4 block"));

  ModelSource wide = ModelSource::open("moe-tiny");
  wide.set_field("moe_intermediate_size", "384");
  wide.adapt({.experts = {{ops::Scheme::awq, 128}}});
  EXPECT_THAT(refusal(wide, {.tensors = 2}),
              testing::AllOf(HasSubstr("2 tensor-parallel ranks"), HasSubstr("384 inputs"),
                             HasSubstr("AWQ group of 128")));
}

/// The CPU, with accounts of its own, so that ranks that are threads can be measured apart.
class OwnRuntime final : public jit::HostRuntime {
 public:
  OwnRuntime() : HostRuntime(Device::cpu().info()) {}
  std::unique_ptr<jit::Executable> compile(const ir::Kernel& kernel) override {
    return jit::cpu_runtime().compile(kernel);
  }
};

TEST(DryRun, ForetellsARanksMemoryAndTraffic) {
  static auto& measured = *new OwnRuntime;
  const ModelSource source = open("qwen3_moe");
  for (const MeshShape& shape : {MeshShape{}, {.replicas = 2, .shards = 2}, {.experts = 2, .tensors = 2}}) {
    // With room for any routing, no step is done twice.
    const TrainerOptions options{.micro_batch = 2, .expert_capacity = 2};
    const train::Workload workload{
        .device = Device::cpu().info(), .mesh = shape, .trainer = options, .batch = 24, .seq = 32};
    const train::Footprint foretold = train::DryRun(*source.config, workload).measure(2);
    on_mesh(shape, [&](const Mesh& mesh) {
      const Device device = mesh.rank() == 0 ? Device(measured) : Device::cpu();
      if (mesh.rank() == 0) device.reset_peak_memory();
      const Part part(source, mesh, source.weights(), device);
      Trainer trainer(part.sharded, options);
      distributed::Traffic sent;
      for (const int seed : {1, 2}) {
        trainer.step(train::random_batch(workload.batch, workload.seq, source.config->vocabulary, seed),
                     1e-3);
        sent = mesh.world().take_traffic();
      }
      if (mesh.rank() != 0) return;
      const auto expect_near = [](size_t estimate, size_t real) {
        EXPECT_NEAR(estimate, real, 0.15 * static_cast<double>(real));
      };
      expect_near(foretold.peak, device.memory_use().peak_allocated);
      expect_near(foretold.traffic.all_to_all, sent.all_to_all);
      EXPECT_EQ(foretold.traffic.all_gather, sent.all_gather);
      EXPECT_EQ(foretold.traffic.reduce_scatter, sent.reduce_scatter);
      EXPECT_EQ(foretold.traffic.all_reduce, sent.all_reduce);
    });
  }
}

TEST(DryRun, TheDefaultMicroBatchSplitsOnlyWhatDoesNotFit) {
  const train::DryRun dry_run(*open("qwen3_moe").config,
                              {.device = Device::cpu().info(), .batch = 12, .seq = 64});
  const auto room_for = [&](int64_t rows) { return dry_run.measure(rows).peak * 5 / 3 + 8; };
  EXPECT_EQ(dry_run.largest_micro_batch(room_for(12)), 12);
  EXPECT_EQ(dry_run.largest_micro_batch(room_for(5)), 4);
  EXPECT_EQ(dry_run.largest_micro_batch(0), 1);
}

TEST(DryRun, AStepThatAHostMayNotHoldGetsAWarning) {
  std::ostringstream notes;
  train::Setup setup({.name = "moe-tiny", .device = "cpu", .seq = 1 << 10}, {notes, notes});
  const auto warns_of = [&](int64_t rows) {
    static_cast<void>(setup.fit_to_memory({.data = {.micro_batch = rows}}, rows));
    static_cast<void>(setup.load());
    return notes.str().find("the system may then kill it; a --micro-batch below") != std::string::npos;
  };
  EXPECT_FALSE(warns_of(2));
  // A row takes about 32 MiB.
  EXPECT_TRUE(warns_of(static_cast<int64_t>(Device::cpu().info().memory_bytes >> 25)));
}

TEST(DryRun, GatheredWeightsAreKeptIfMemoryAllows) {
  const auto plan = [](const Words& flags) {
    Words words{"plan", "--model", "moe-1.3b", "--device",      "cuda", "--ranks",
                "8",    "--batch", "32",       "--micro-batch", "1",    "--json"};
    words.insert(words.end(), flags.begin(), flags.end());
    return nn::Json::parse(succeed(weft(words)), "plan");
  };
  const nn::Json kept = plan({});
  EXPECT_FALSE(kept["reshard"].flag());
  // A rank gets the other seven ranks' shards once.
  EXPECT_EQ(kept["all_gather_bytes"].number(), 7 * kept["weights_bytes"].number());
  const nn::Json freed = plan({"--reshard"});
  EXPECT_GT(freed["all_gather_bytes"].number(), 7 * kept["all_gather_bytes"].number());
  EXPECT_LT(freed["peak_memory_bytes"].number(), kept["peak_memory_bytes"].number());
  EXPECT_EQ(plan({"--memory", std::to_string(kept["peak_memory_bytes"].number() / 0x1p30)}), freed);
  EXPECT_EQ(plan({"--moments", "bf16"})["optimizer_bytes"].number(), 4 * kept["weights_bytes"].number());
}

TEST(DryRun, ThePlanCommandNeedsNeitherTheGpusNorTheirMemory) {
  const Words plan{"plan", "--model", "moe-1.3b", "--device", "cuda", "--ranks", "8", "--batch", "16"};
  const auto with = [&](Words flags) {
    flags.insert(flags.begin(), plan.begin(), plan.end());
    return weft(flags);
  };
  const nn::Json sharded = nn::Json::parse(succeed(with({"--json", "--memory", "2"})), "plan");
  const double each = sharded["parameters"].number() / 8;
  EXPECT_EQ(sharded["weights_bytes"].number(), 2 * each);
  EXPECT_EQ(sharded["optimizer_bytes"].number(), 12 * each);
  EXPECT_EQ(sharded["all_to_all_bytes"].number(), 0);
  EXPECT_FALSE(sharded["fits"].flag());
  EXPECT_THAT(succeed(with({"--ep", "4"})), HasSubstr("up to 2 for a rank, 2 at once"));
  const double peak = sharded["peak_memory_bytes"].number() / 0x1p30;
  EXPECT_THAT(succeed(with({"--memory", std::to_string(1.1 * peak)})), HasSubstr("may not fit"));
  expect_mistake(with({"--tp", "3"}), "--ranks is 8, needs a multiple");
  expect_mistake(with({"--seq", "1e7", "--batch", "1e3"}), "too large to plan");
}

}  // namespace
}  // namespace weft::test
