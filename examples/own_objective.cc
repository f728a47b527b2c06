// Training with an objective of your own, on any number of ranks.
//
//     mpirun -n 2 example_own_objective
//
// The objective is the focal loss -(1 - p)² log p (Lin et al., "Focal loss for dense object detection"),
// which gives less weight to the tokens that the model already predicts well. The trainer adds gradient
// accumulation, sharding, the routers' losses and the metrics' means.
#include <cstdio>
#include <string>

#include "weft/distributed/job.h"
#include "weft/distributed/model_plan.h"
#include "weft/nn/math.h"
#include "weft/train/model_source.h"
#include "weft/train/trainer.h"

using namespace weft;
using nn::Variable;

/// A token without a target has the log-probability 0, and so adds nothing to the loss or the metric.
train::LossTerms focal_loss(const Variable& log_probs, const train::MicroBatch& /*micro*/) {
  const Variable miss = nn::add(nn::scale(nn::exp(log_probs), -1), 1);
  return {.losses = nn::multiply(nn::multiply(miss, miss), nn::scale(log_probs, -1)),
          .metrics = {{"miss_probability", miss.value()}}};
}

void train_with_focal_loss(const distributed::Job& job) {
  const Device device = cuda_device_count() >= job.host().size() ? job.gpu() : Device::cpu();
  const train::ModelSource source = train::ModelSource::open("moe-tiny");
  const auto model = source.config->build({device, f32});
  train::Trainer trainer(distributed::shard_model(*model, distributed::Mesh(job.world()), source.weights()),
                         {.micro_batch = 1, .objective = train::log_prob_objective(focal_loss)});

  // Every rank has the whole batch, and the trainer divides its sequences among them. The model learns it by
  // heart.
  const train::Batch batch = train::random_batch(/*rows=*/3, /*seq=*/16, /*vocabulary=*/256, /*seed=*/0);
  double miss_probability = 1;
  for (int step = 1; step <= 12; ++step) {
    const train::StepResult result = trainer.step(batch, /*learning_rate=*/3e-3).wait();
    miss_probability = result.metrics.front().value;
    if (job.world().rank() == 0)
      std::printf("step %d loss %.6f miss_probability %.6f\n", step, result.loss, miss_probability);
  }
  // Guessing gives 255 / 256.
  if (!(miss_probability < 0.9)) throw Error("the model did not learn");
}

int main() {
  const distributed::Job job(
      [](const std::string& message) { std::fprintf(stderr, "%s\n", message.c_str()); });
  try {
    train_with_focal_loss(job);
  } catch (const std::exception& error) {
    job.fail(error.what(), 1);
  }
}
