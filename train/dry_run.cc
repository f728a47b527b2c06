#include "weft/train/dry_run.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <utility>

#include "weft/distributed/collectives/mirror.h"
#include "weft/distributed/model_plan.h"
#include "weft/jit/runtime/meta_device.h"
#include "weft/jit/tune/tuner.h"

namespace weft::train {
namespace {

using distributed::Traffic;

std::unique_ptr<nn::LanguageModel> build(const nn::ModelConfig& config, const nn::Placement& placement,
                                         const std::function<void(nn::LanguageModel&)>& prepare) {
  constexpr double kMostParameters = 1e14;
  if (const double count = config.parameter_count(); count > kMostParameters) {
    throw OutOfMemoryError(absl::StrFormat("out of memory on %s: the model has %.3g parameters",
                                           placement.device.info().id, count));
  }
  std::unique_ptr<nn::LanguageModel> model = config.build(placement);
  if (prepare) prepare(*model);
  return model;
}

size_t bytes_of(const optim::State& state) {
  const optim::Moments moments = state.moments.value_or(optim::Moments{});
  size_t bytes = 0;
  for (const Tensor& kept : {state.master, moments.first, moments.second, moments.largest_second})
    bytes += kept.defined() ? kept.bytes() : 0;
  return bytes;
}

/// A step's traffic is a fixed part, and one more for each micro-batch.
Traffic extrapolate(Traffic of_one, const Traffic& of_two, int64_t count) {
  for (const auto kind :
       {&Traffic::all_gather, &Traffic::reduce_scatter, &Traffic::all_reduce, &Traffic::all_to_all}) {
    of_one.*kind += (count - 1) * (of_two.*kind - of_one.*kind);
  }
  return of_one;
}

}  // namespace

double usable_memory(DeviceKind kind, size_t memory) {
  return (kind == DeviceKind::cuda ? 0.85 : 0.6) * static_cast<double>(memory);
}

DryRun::DryRun(const nn::ModelConfig& config, Workload workload)
    : workload_(std::move(workload)),
      device_(jit::meta_device(workload_.device)),
      others_(device_.memory_use().allocated),
      model_(build(config, {device_, workload_.dtype}, workload_.prepare)),
      sharded_(distributed::shard_model(
          *model_, distributed::Mesh(distributed::mirrored_world(workload_.mesh.ranks()), workload_.mesh),
          [](const std::string& /*name*/, const Tensor& /*out*/, int64_t /*offset*/) {})) {}

int64_t DryRun::trained_parameters() const {
  int64_t count = 0;
  for (const distributed::Shard& shard : sharded_.shards()) {
    if (shard.parameter.trainable()) count += element_count(shard.piece.whole_shape());
  }
  return count;
}

int64_t DryRun::rows_of_a_rank() const { return ceil_div(workload_.batch, sharded_.mesh().data().size()); }

Footprint DryRun::measure_rows_of(int64_t seq, int64_t micro_batch, bool reshard) const {
  const tune::Scope no_exploring({});
  const distributed::Communicator& data = sharded_.mesh().data();
  TrainerOptions options = workload_.trainer;
  if (workload_.make_rule) options.rule = workload_.make_rule(sharded_);
  options.micro_batch = std::min(micro_batch, rows_of_a_rank());
  options.reshard = reshard;
  Trainer trainer(sharded_, options);
  const auto step = [&](int64_t micro_batches) {
    trainer.step(random_batch(micro_batches * options.micro_batch * data.size(), seq, 1, 0), 0);
    return data.take_traffic();
  };

  // The first step makes the optimizer's state, and a second micro-batch meets the first one's gradients.
  // Nothing needs more after that.
  device_.release_cached_memory();
  device_.reset_peak_memory();
  const int64_t count = ceil_div(rows_of_a_rank(), options.micro_batch);
  const Traffic of_one = step(1);
  Footprint footprint{.traffic = extrapolate(of_one, step(std::min<int64_t>(count, 2)), count)};
  footprint.peak = device_.memory_use().peak_allocated - others_;
  for (const distributed::Shard& shard : sharded_.shards()) {
    const Tensor& value = shard.parameter.value();
    footprint.weights += value.bytes();
    if (!shard.parameter.trainable()) continue;
    footprint.gradients += value.elements() * size_of(f32);
    if (workload_.has_reference) {
      footprint.weights += value.bytes();
      footprint.peak += value.bytes();
    }
  }
  for (const auto& [id, state] : trainer.optimizer().states()) footprint.optimizer += bytes_of(state);
  return footprint;
}

size_t DryRun::state_bytes() const {
  const Footprint least = measure_rows_of(1, 1, /*reshard=*/true);
  return least.weights + least.gradients + least.optimizer;
}

int64_t DryRun::largest_micro_batch(size_t memory) const {
  const double room = usable_memory(workload_.device.kind, memory);
  const auto fits = [&](int64_t rows) { return static_cast<double>(measure(rows).peak) <= room; };
  // Each layer keeps at least its input.
  const nn::ModelConfig& config = model_->config();
  const double least_for_a_row = static_cast<double>(workload_.seq * config.hidden) *
                                 static_cast<double>(config.layers * size_of(workload_.dtype));
  const int64_t all = rows_of_a_rank();
  int64_t most = std::min(all, static_cast<int64_t>(room / least_for_a_row));
  int64_t known = most > 1 && fits(most) ? most : 1;
  for (--most; known < most;) {
    const int64_t middle = (known + most + 1) / 2;
    if (fits(middle)) {
      known = middle;
    } else {
      most = middle - 1;
    }
  }
  return ceil_div(all, ceil_div(all, known));
}

int64_t DryRun::micro_batch(std::optional<int64_t> asked, size_t memory) const {
  return asked ? std::min(*asked, rows_of_a_rank()) : largest_micro_batch(memory);
}

bool DryRun::must_reshard(int64_t micro_batch, size_t memory) const {
  if (sharded_.mesh().data().size() == 1) return true;
  return static_cast<double>(measure(micro_batch, /*reshard=*/false).peak) >
         usable_memory(workload_.device.kind, memory);
}

}  // namespace weft::train
