// The samples of training.md.
#include <optional>
#include <vector>

#include "weft/distributed/checkpoint.h"
#include "weft/optim/clip.h"
#include "weft/optim/schedule.h"
#include "weft/train/data/shuffled_batches.h"
#include "weft/train/model_source.h"
#include "weft/train/trainer.h"

using namespace weft;

double train_tiny(const train::Corpus& corpus, const nn::Path& folder) {
  const auto model = train::ModelSource::open("moe-tiny").load({Device::cpu(), f32});
  train::ShuffledBatches batches({corpus, /*seq=*/128}, /*batch_rows=*/16, /*seed=*/0);
  train::Trainer trainer(*model, {});
  const optim::Schedule schedule = optim::with_warmup(20, optim::cosine(3e-3, 3e-4, 280));

  distributed::CheckpointFolder checkpoints(folder);
  int64_t step = 0;
  if (const std::optional<distributed::Checkpoint> newest = checkpoints.newest()) {
    newest->restore(trainer.sharded(), trainer.optimizer());
    step = newest->step();
    batches.seek(step);
  }

  train::StepResult result;
  train::Batch batch = batches.next();
  while (step < 300) {
    const train::PendingStep pending = trainer.step(batch, schedule(step), step);
    batch = batches.next();   // While the device works.
    result = pending.wait();  // The step's only wait.
    if (result.skipped) trainer.optimizer().discount_last_step();
    if (++step % 100 == 0) checkpoints.save(step, trainer.sharded(), trainer.optimizer());
  }
  return result.loss;
}

void one_step(const std::vector<nn::Parameter>& parameters, double learning_rate) {
  optim::Optimizer optimizer(optim::with_masters(optim::adamw({.weight_decay = 0.1F, .amsgrad = true})));
  optimizer.step(parameters, learning_rate, optim::clip_by_global_norm(parameters, /*max_norm=*/1));
}
