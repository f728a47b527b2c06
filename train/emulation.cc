#include "weft/train/emulation.h"

#include <algorithm>
#include <array>
#include <vector>

#include "weft/distributed/collectives/mirror.h"
#include "weft/distributed/model_plan.h"
#include "weft/jit/runtime/clock.h"
#include "weft/train/utilization.h"

namespace weft::train {

EmulatedStep emulate_step(const nn::ModelConfig& config, const Workload& workload,
                          const nn::WeightSource& weights, Device device, const distributed::Links& links) {
  const auto current = std::make_shared<distributed::Links>(links);
  const std::unique_ptr<nn::LanguageModel> model = config.build({device, workload.dtype});
  if (workload.prepare) workload.prepare(*model);
  const distributed::Mesh mesh(distributed::mirrored_world(workload.mesh.ranks(), current), workload.mesh);
  const distributed::ShardedBackbone sharded = distributed::shard_model(*model, mesh, weights);
  TrainerOptions options = workload.trainer;
  if (workload.make_rule) options.rule = workload.make_rule(sharded);
  Trainer trainer(sharded, options);

  const Batch batch = random_batch(workload.batch, workload.seq, config.vocabulary, 0);
  const auto time_step = [&](bool with_free_links) {
    current->are_free = with_free_links;
    const double start = jit::seconds_now();
    static_cast<void>(trainer.step(batch, /*learning_rate=*/0).wait());
    return jit::seconds_now() - start;
  };
  // The two kinds take turns, so that a drifting clock slows both alike. The first rounds compile and
  // calibrate.
  constexpr size_t kWarmUps = 2;
  constexpr size_t kTimed = 5;
  std::array<std::vector<double>, 2> seconds;
  for (size_t round = 0; round < kWarmUps + kTimed; ++round) {
    for (const bool free : {false, true}) {
      const double taken = time_step(free);
      if (round >= kWarmUps) seconds.at(free ? 1 : 0).push_back(taken);
    }
  }
  for (std::vector<double>& samples : seconds) std::ranges::sort(samples);
  return {seconds[0][kTimed / 2], seconds[1][kTimed / 2], StepFlops(config).of(batch)};
}

}  // namespace weft::train
