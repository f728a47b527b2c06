// Your own model, operator, loss and loop, on any number of ranks.
//
//     mpirun -n 2 example_sharded_training checkpoints 20    # trains to step 20, and saves
//     mpirun -n 3 example_sharded_training checkpoints 40    # resumes there
//
// The model learns a number for each of 32 tokens. Nothing in it knows of ranks: it only says which
// parameters it needs together.
#include <cmath>
#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "weft/distributed/checkpoint.h"
#include "weft/distributed/job.h"
#include "weft/distributed/losses.h"
#include "weft/jit/compare.h"
#include "weft/jit/launch.h"
#include "weft/nn/autograd/differentiable.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/optim/adam.h"

using namespace weft;
using namespace weft::dsl;
using namespace weft::distributed;
using nn::Unit;
using nn::Variable;
using Variables = std::vector<Variable>;

constexpr int64_t kTokens = 32;
constexpr int64_t kWidth = 25;

/// y = (a - b)², or with `dy` the gradient of a.
void squared_difference_kernel(In a, In b, std::optional<In> dy, Out y) {
  for (auto [m, n] : tiles(y.size(0), 16, y.size(1), 32)) {
    const Tile difference = a.load({m, n}, {16, 32}) - b.load({m, n}, {16, 32});
    y.store({m, n}, difference * (dy ? 2 * dy->load({m, n}, {16, 32}) : difference));
  }
}

Variable squared_difference(const Variable& x, const Tensor& constant) {
  const auto run = [=](const Tensor& a, const Tensor& dy) {
    Tensor y = Tensor::empty_like(a);
    launch(squared_difference_kernel, a, constant, dy, y);
    return y;
  };
  return nn::differentiable([=](const Tensor& a) { return run(a, {}); },
                            [=](const Tensor& dy, const Tensor& a) { return std::vector{run(a, dy)}; })(x);
}

/// A race shows only at a size that fills a GPU.
void check_for_races(Device gpu) {
  const Tensor inputs = Tensor::empty({3, 8192, 1024}, f32, gpu);
  ops::fill_normal(inputs, {.seed = 1});
  check_repeatable("squared_difference", [&] {
    const Tensor dx = Tensor::empty({8192, 1024}, f32, gpu);
    launch(squared_difference_kernel, inputs.select(0, 0), inputs.select(0, 1), inputs.select(0, 2), dx);
    return std::vector{dx};
  });
}

class Model : public nn::Backbone {
 public:
  /// The parameters have no memory: each rank will make only its own part.
  explicit Model(Device device)
      : table_(Tensor::unbacked({kTokens, kWidth}, f32, device)),
        mix_(Tensor::unbacked({kWidth, kWidth}, f32, device)),
        head_(Tensor::unbacked({1, kWidth}, f32, device)) {}

  void members(const nn::Visitor& visit) override {
    visit("table", table_);
    visit("mix", mix_);
    visit("head", head_);
  }

  nn::BackboneOutput hidden_states(const nn::BackboneInput& input, nn::UnitRunner& runner) override {
    const Variables x = runner.run(Unit(Unit::Kind::embedding, table_), {}, [&](const Variables&) {
      return Variables{nn::embedding(table_, input.ids)};
    });
    return {runner.run(Unit(Unit::Kind::layer, mix_), x, [this](const Variables& in) {
      const Tensor& value = in[0].value();
      return Variables{
          squared_difference(nn::linear(in[0], mix_), Tensor::zeros(value.shape(), f32, value.device()))};
    })[0]};
  }

  nn::Parameter& head_weight() override { return head_; }

 private:
  nn::Parameter table_;
  nn::Parameter mix_;
  nn::Parameter head_;
};

void initialize(const std::string& name, const Tensor& out, int64_t offset) {
  ops::fill_normal(out, {.seed = std::hash<std::string>()(name), .deviation = 0.3F, .offset = offset});
}

/// The mean squared error. The tokens go to the ranks round-robin, so their shares may differ in size.
Loss forward(const ShardedBackbone& model) {
  const Communicator& ranks = model.mesh().data();
  std::vector<float> ids;
  std::vector<float> targets;
  for (int id = ranks.rank(); id < kTokens; id += ranks.size()) {
    ids.push_back(id);
    targets.push_back(std::sin(id));
  }
  const Shape shape{std::ssize(ids), 1};
  const auto upload = [&](const std::vector<float>& values, DType dtype) {
    return Tensor::from_floats(values, shape, dtype, model.device());
  };
  const std::vector<float> ones(ids.size(), 1);
  return forward_objective(model, upload(ids, i32), [&](const ObjectiveInput& in) {
    return ObjectiveTerms{.values = squared_difference(in.head.logits(in.hidden), upload(targets, f32)),
                          .normalizers = upload(ones, f32),
                          .valid = upload(ones, boolean)};
  });
}

/// Gives the loss after the last step.
double train(const Job& job, const std::string& folder, int64_t steps) {
  const Device device = cuda_device_count() >= job.host().size() ? job.gpu() : Device::cpu();
  if (device.is_cuda()) check_for_races(device);
  Model backbone(device);
  const ShardedBackbone model(backbone, Mesh(job.world()), {.source = initialize});
  optim::Optimizer optimizer(optim::adamw(), model.wholes());

  CheckpointFolder checkpoints(folder, job.world());
  int64_t step = 0;
  if (const std::optional<Checkpoint> newest = folder.empty() ? std::nullopt : checkpoints.newest()) {
    newest->restore(model, optimizer);
    step = newest->step();
  }
  while (step < steps) {
    nn::Tape tape;
    const Loss loss = forward(model);
    tape.backward();
    model.finish_gradients();
    optimizer.step(model.trainable_parameters(), /*learning_rate=*/1e-2, model.clip_by_global_norm(1));
    if (++step % 10 == 0 && job.world().rank() == 0)
      std::printf("step %d loss %.8f\n", static_cast<int>(step), loss.value());
  }
  if (!folder.empty()) checkpoints.save(step, model, optimizer);
  return forward(model).value();
}

int main(int argc, char** argv) {
  const Job job([](const std::string& message) { std::fprintf(stderr, "%s\n", message.c_str()); });
  try {
    // Always guessing 0 gives about 0.5.
    if (train(job, argc > 1 ? argv[1] : "", argc > 2 ? std::stoi(argv[2]) : 40) > 0.1)
      throw Error("the model did not learn");
  } catch (const std::exception& error) {
    job.fail(error.what(), 1);
  }
}
