// A program that was written against Weft 0.2, and uses what that release added. Never edit it: if it stops
// building or passing, a change to Weft has broken the programs of users too.
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <string>
#include <vector>

#include "weft/distributed/checkpoint.h"
#include "weft/distributed/model_plan.h"
#include "weft/dsl/algorithm.h"
#include "weft/dsl/functions.h"
#include "weft/dsl/gradient.h"
#include "weft/dsl/list.h"
#include "weft/jit/compare.h"
#include "weft/jit/launch.h"
#include "weft/jit/offline.h"
#include "weft/jit/runtime/graph.h"
#include "weft/jit/runtime/kernel_report.h"
#include "weft/nn/autograd/check_gradients.h"
#include "weft/nn/functions.h"
#include "weft/nn/math.h"
#include "weft/ops/delta/delta_rule.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/ops/moe/activation.h"
#include "weft/ops/quant/codec.h"
#include "weft/optim/adam.h"
#include "weft/train/dpo.h"
#include "weft/train/generate.h"
#include "weft/train/model_source.h"
#include "weft/train/objective.h"
#include "weft/train/trainer.h"

// No `using namespace weft`, so that a name which a later release adds cannot clash with one of these.
namespace distributed = weft::distributed;
namespace dsl = weft::dsl;
namespace nn = weft::nn;
namespace ops = weft::ops;
namespace optim = weft::optim;
namespace train = weft::train;
using dsl::In, dsl::InOut, dsl::Out, dsl::Scalar, dsl::Tile;
using weft::Device, weft::f32, weft::Shape, weft::Tensor;

namespace {

void expect(bool holds, const std::string& claim) {
  if (!holds) throw weft::Error("it is not true that " + claim);
}

Tensor floats(const std::vector<float>& values, const Shape& shape) {
  return Tensor::from_floats(values, shape, f32, Device::cpu());
}

Tensor random_tensor(const Shape& shape) {
  static uint64_t seed = 0;
  const Tensor tensor = Tensor::empty(shape, f32, Device::cpu());
  ops::fill_normal(tensor, {.seed = ++seed, .deviation = 0.5F});
  return tensor;
}

/// The slopes of tanh at the two largest of four values.
void slopes_kernel(In x, Out slopes, InOut launches) {
  for (Scalar row : dsl::grid(x.size(0))) {
    const auto [values, indices] = dsl::top_k(x[row].load({0}, {4}), 0, 2);
    const auto [slope] = dsl::vjp([](const Tile& v) { return dsl::tanh(v); }, 1.0F, values);
    slopes[row].store({0}, slope);
    launches.fetch_add_at({0}, 1);
  }
}

void replay_and_export_a_kernel() {
  const Tensor x = floats({-1, 0, 1, -2}, {1, 4});
  const Tensor slopes = floats({0, 0}, {1, 2});
  const Tensor launches = Tensor::zeros({1}, weft::i32, Device::cpu());
  const weft::Graph graph(Device::cpu(), [&] { weft::launch(slopes_kernel, x, slopes, launches); });
  graph.replay();
  graph.replay();
  weft::check_close("the slopes", slopes, floats({0.41997434F, 1}, {1, 2}));
  expect(launches.to_integers()[0] == 2, "only replays run a graph's kernels");

  const Device gpu = weft::offline_device({.target = "sm_90a"});
  weft::launch(slopes_kernel, x.to(gpu), slopes.to(gpu), launches.to(gpu));
  expect(weft::kernel_reports(gpu).at(0).resources.registers > 0, "a kernel compiles without its GPU");
  weft::import_kernels(gpu, weft::export_kernels(gpu));
}

void round_kernel(dsl::List<InOut> list) {
  for (auto [index, first] : dsl::tiles(list, 16))
    list[index].store({first}, dsl::saturating_cast(list[index].load({first}, {16}), weft::e4m3));
}

void use_the_new_operators() {
  const std::vector list{floats({1.03F, 1000}, {2}), floats({-2.9F}, {1})};
  weft::launch(round_kernel, list);
  expect(list[0].to_floats() == std::vector<float>{1, 448} && list[1].to_floats()[0] == -3,
         "one launch rounds a list to FP8");

  const Tensor ones = floats({1, 1}, {2, 1, 1});
  const Tensor out = ops::gated_delta_rule({.q = ones,
                                            .k = ones,
                                            .v = floats({2, 4}, {2, 1, 1}),
                                            .log_decay = floats({0, 0}, {2, 1}),
                                            .beta = floats({0.5F, 0.5F}, {2, 1})},
                                           {{0, 2}, Device::cpu()});
  weft::check_close("the delta rule", out, floats({1, 2.5F}, {2, 1, 1}));

  const Tensor weights = random_tensor({2, 128, 128});
  const ops::PackedWeights packed =
      ops::encode(weights, ops::Scheme::fp8, ops::default_block(ops::Scheme::fp8));
  weft::check_close("FP8 weights", ops::decode(packed, f32), weights, 0x1p-4);

  const nn::Routed routed = nn::route(nn::Variable(random_tensor({3, 2})), {.top_k = 2});
  const ops::Activation geglu = [](const Tile& gate, const Tile& up) {
    return (1 + dsl::erf(gate)) * gate * up;
  };
  nn::check_gradients(
      [&](const nn::Variable& x, const nn::Variable& gate_up, const nn::Variable& down) {
        return nn::log_sigmoid(nn::experts(x, routed, gate_up, down, geglu));
      },
      {random_tensor({3, 4}), random_tensor({2, 8, 4}), random_tensor({2, 4, 4})});
}

void train_with_objectives(const std::filesystem::path& folder) {
  const train::ModelSource source = train::ModelSource::open("moe-tiny");
  const auto model = source.load({Device::cpu(), f32});
  const train::Batch pair{
      .ids = {1, 2, 1, 3}, .labels = {2, -100, 3, -100}, .documents = {0, 2, 4}, .rows = {0, 4}};
  const train::LogProbLoss likelihood = [](const nn::Variable& log_probs, const train::MicroBatch&) {
    return train::LossTerms{.losses = nn::scale(log_probs, -1),
                            .metrics = {{"p", nn::exp(log_probs).value()}}};
  };
  const auto first_step = [&](const train::TrainerOptions& options) {
    return train::Trainer(*model, options).compute_gradients(pair).wait();
  };
  const train::StepResult own = first_step({.objective = train::log_prob_objective(likelihood)});
  expect(own.metrics.at(0).name == "p", "an objective's metrics are reported");
  expect(std::abs(own.loss / first_step({.graph_seq = 4}).loss - 1) < 1e-4, "the objective is cross entropy");

  const auto reference = source.config->build({Device::cpu(), f32});
  train::Trainer trainer(*model, {.rule = optim::adamw({.moments = weft::bf16}),
                                  .objective = train::dpo_objective(distributed::shard_reference(
                                      *reference, distributed::ShardedBackbone(*model), source.weights()))});
  expect(std::abs(trainer.step(pair, 1e-3).wait().loss - std::log(2)) < 1e-4, "DPO starts at log 2");
  for (int step = 0; step < 10; ++step) trainer.step(pair, 1e-3);
  distributed::CheckpointFolder(folder).save(11, trainer.sharded(), trainer.optimizer());

  const std::vector<train::Prompt> prompts{{.tokens = {1}}, {.tokens = {1}}};
  size_t preferred = 0;
  train::generate_batch(*model, prompts, {.max_tokens = 1, .sampling = {.temperature = 0}},
                        [&](size_t, const train::Completion& done) { preferred += done.tokens.at(0) == 2; });
  expect(preferred == 2, "the chosen answer is generated");
}

}  // namespace

/// Takes a new folder to write in.
int main(int /*argc*/, char** argv) {
  replay_and_export_a_kernel();
  use_the_new_operators();
  train_with_objectives(argv[1]);
  std::puts("The program that was written against 0.2 works.");
}
