// A program that was written against Weft 0.1. Never edit it: if it stops building or passing, a change to
// Weft has broken the programs of users too.
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "weft/distributed/checkpoint.h"
#include "weft/jit/compare.h"
#include "weft/jit/launch.h"
#include "weft/jit/tune/tuner.h"
#include "weft/nn/autograd/check_gradients.h"
#include "weft/nn/autograd/differentiable.h"
#include "weft/nn/functions.h"
#include "weft/nn/models/pretrained.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/ops/matmul/matmul.h"
#include "weft/ops/moe/fused_experts.h"
#include "weft/ops/moe/route.h"
#include "weft/ops/moe/swiglu_experts.h"
#include "weft/optim/adam.h"
#include "weft/optim/clip.h"
#include "weft/optim/schedule.h"
#include "weft/train/data/reader.h"
#include "weft/train/evaluate.h"
#include "weft/train/generate.h"
#include "weft/train/model_source.h"
#include "weft/train/trainer.h"

// No `using namespace weft`, so that a name which a later release adds cannot clash with one of these.
namespace distributed = weft::distributed;
namespace dsl = weft::dsl;
namespace nn = weft::nn;
namespace ops = weft::ops;
namespace optim = weft::optim;
namespace train = weft::train;
namespace tune = weft::tune;
using dsl::In, dsl::Out, dsl::Scalar, dsl::Tile;
using weft::Device, weft::f32, weft::Shape, weft::Tensor;

namespace {

void expect(bool holds, const std::string& claim) {
  if (!holds) throw weft::Error("it is not true that " + claim);
}

Tensor blank(const Shape& shape) { return Tensor::empty(shape, f32, Device::cpu()); }

Tensor random_tensor(const Shape& shape) {
  static uint64_t seed = 0;
  const Tensor tensor = blank(shape);
  ops::fill_normal(tensor, {.seed = ++seed, .deviation = 0.5F});
  return tensor;
}

void product_kernel(In a, In b, Out c, int64_t side) {
  for (auto [m, n] : dsl::tiles(c.size(0), side, c.size(1), side).scheduled({.warps = 4})) {
    Tile sums = dsl::zeros({side, side});
    for (Scalar k : dsl::range(0, a.size(1), 16).pipelined(2)) {
      sums = dsl::dot(a.load({m, k}, {side, 16}), b.load({k, n}, {16, side}), sums);
    }
    c.store({m, n}, sums);
  }
}

void tune_a_product() {
  const Tensor a = random_tensor({37, 20});
  const Tensor b = random_tensor({20, 45});
  const Tensor c = blank({37, 45});
  const tune::Scope scope({.mode = tune::Mode::explore, .budget_seconds = 0.01});
  tune::run({.name = "product", .sizes = b.shape(), .counts = {a.size(0)}, .inputs = {a, b}, .outputs = {c}},
            std::vector<int64_t>{16, 32},
            [&](int64_t side, const tune::Tensors& to) { weft::launch(product_kernel, a, b, to[0], side); });
  weft::check_close("the product", c, ops::matmul(a, b));
}

/// Each row's softmax, or with `dy` the gradient of `x`.
void softmax_kernel(In x, std::optional<In> dy, Out out, int64_t width) {
  for (Scalar row : dsl::tiles(x.size(0), 4)) {
    const Tile values = x.load({row, 0}, {4, width}, -dsl::kInfinity);
    const Tile powers = dsl::exp(values - dsl::max(values, 1));
    Tile result = powers / dsl::sum(powers, 1);
    if (dy) {
      const Tile dout = dy->load({row, 0}, {4, width});
      result *= dout - dsl::sum(dout * result, 1);
    }
    out.store({row, 0}, result);
  }
}

Tensor run_softmax(const Tensor& x, const Tensor& dy) {
  const Tensor out = Tensor::empty(x.shape(), x.dtype(), x.device());
  weft::launch(softmax_kernel, x, dy, out, weft::next_power_of_two(x.size(1)));
  return out;
}

void learn_through_a_kernel() {
  const auto softmax =
      nn::differentiable([](const Tensor& x) { return run_softmax(x, {}); },
                         [](const Tensor& dy, const Tensor& x) { return std::vector{run_softmax(x, dy)}; });
  const Tensor x = random_tensor({3, 10});
  nn::check_gradients(softmax, {x});
  weft::check_against_interpreter(run_softmax, {x, random_tensor({3, 10})});

  const std::vector parameters{nn::Parameter(x), nn::Parameter(random_tensor({5, 10}))};
  const Tensor labels = Tensor::from_integers({4, 0, 2}, {3}, weft::i32, Device::cpu());
  const Tensor scale = Tensor::from_floats({1}, {1}, f32, Device::cpu());
  optim::Optimizer optimizer(optim::adamw({.weight_decay = 0}));
  float loss = 0;
  for (int step = 0; step < 100; ++step) {
    nn::Tape tape;
    loss = nn::cross_entropy(softmax(parameters[0]), parameters[1], labels, scale).to_floats()[0];
    tape.backward();
    optimizer.step(parameters, 0.1, optim::clip_by_global_norm(parameters, 1));
  }
  expect(loss < 0.1F, "three labels are learned");
}

void run_experts_both_ways() {
  const Tensor x = random_tensor({9, 16});
  const Tensor gate_up = random_tensor({4, 32, 16});
  const Tensor down = random_tensor({4, 16, 16});
  const ops::Routing routing =
      ops::route_for_training(random_tensor({9, 4}), {.top_k = 2, .renormalize = true});
  const Tensor fused =
      ops::fused_experts(x, {gate_up, down}, ops::plan_dispatch(routing.ids, 4), routing.weights).out;

  const ops::SwiGluExperts experts(gate_up.slice(1, 0, 16), gate_up.slice(1, 16, 32), down);
  const ops::Dispatched dispatched(x, routing, 4);
  const auto [y, cache] = experts.forward_training(dispatched.rows());
  weft::check_close("the experts", fused, dispatched.combine(y));
}

void train_a_model(const std::filesystem::path& folder) {
  const train::ModelSource source = train::ModelSource::open("moe-tiny");
  const auto model = source.load({Device::cpu(), f32});
  const train::Tokenizer tokenizer(source.config->vocabulary);
  const std::vector<nn::Path> files = {folder / "text.txt"};
  std::ofstream(files[0]) << "abcabcabcabcabcabcabcabcabcabcabc";
  const train::Corpus corpus = train::CorpusReader(tokenizer).read(files);

  train::ShuffledBatches batches({corpus, 32}, 1, 0);
  train::Trainer trainer(*model, {.clip = 1});
  const optim::Schedule schedule = optim::with_warmup(2, optim::cosine(3e-3, 3e-4, 28));
  for (int step = 0; step < 30; ++step) {
    expect(!trainer.step(batches.next(), schedule(step)).wait().skipped, "each step is taken");
  }

  train::TextDecoder decoder(tokenizer);
  std::string text;
  train::generate(*model, tokenizer.encode("abca"), {.max_tokens = 3, .sampling = {.temperature = 0}},
                  [&](int32_t id) { text += decoder.push(id); });
  expect(text == "bca", "the model goes on with its text");

  const auto loss_of = [&](nn::LanguageModel& of) { return train::evaluate(of, {corpus, 32}, 1).loss; };
  nn::save_pretrained(*model, folder);
  const auto saved = train::ModelSource::open(folder).load({Device::cpu(), f32});
  expect(loss_of(*saved) == loss_of(*model), "a saved model has the same loss");

  distributed::CheckpointFolder checkpoints(folder / "checkpoints");
  checkpoints.save(30, trainer.sharded(), trainer.optimizer());
  const auto resumed = source.load({Device::cpu(), f32});
  train::Trainer successor(*resumed, {});
  checkpoints.newest().value().restore(successor.sharded(), successor.optimizer());
  expect(loss_of(*resumed) == loss_of(*model), "a restored model has the same loss");
}

}  // namespace

/// Takes a new folder to write in.
int main(int /*argc*/, char** argv) {
  std::filesystem::create_directories(argv[1]);
  tune_a_product();
  learn_through_a_kernel();
  run_experts_both_ways();
  train_a_model(argv[1]);
  std::puts("The program that was written against 0.1 works.");
}
