#include "weft/train/cli/setup.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <functional>
#include <optional>
#include <ostream>
#include <set>
#include <utility>

#include "weft/distributed/checkpoint/frozen_link.h"
#include "weft/distributed/collectives/together.h"
#include "weft/distributed/launch/hosts.h"
#include "weft/distributed/model_plan.h"
#include "weft/dsl/error.h"
#include "weft/nn/models/pretrained.h"
#include "weft/train/cli/adaptation.h"
#include "weft/train/cli/data_options.h"
#include "weft/train/cli/device_choice.h"
#include "weft/train/cli/optimizer_flags.h"
#include "weft/train/dry_run.h"
#include "weft/train/memory.h"
#include "weft/train/source_weights.h"

namespace weft::train {

std::string memory_advice(const TrainArguments& arguments, int64_t micro_batch) {
  return absl::StrCat(micro_batch > 1 ? absl::StrCat("a --micro-batch below ", micro_batch, ", ") : "",
                      arguments.trainer.recompute ? "" : "--recompute, ",
                      "a shorter --seq or more ranks would need less");
}

Setup::Setup(const ModelArguments& arguments, const Console& console, nn::Purpose purpose)
    : notes_(&console.notes),
      seed_(arguments.seed),
      mesh_(console.world, arguments.mesh),
      source_(open_model(arguments, purpose)),
      tokenizer_(open_tokenizer(arguments, &source_)),
      placement_(place(arguments, console.job)) {
  source_.set_seq(arguments.seq.value_or(seq()));
  require_same_on_all_ranks("model config", source_.config->source.dump());
  // The run that it names may be saving a newer one.
  require_same_on_all_ranks("checkpoint", source_.checkpoint ? absl::StrCat(source_.checkpoint->step()) : "");
}

void Setup::require_same_on_all_ranks(const std::string& what, const std::string& content) const {
  const std::vector<std::string> all = mesh_.world().all_gather(content, "the " + what);
  for (size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank] != all.front())
      throw FileError(
          absl::StrCat("rank ", rank, "'s ", what, " differs from rank 0's: all need the same files"));
  }
}

nn::Placement Setup::place(const ModelArguments& arguments, const distributed::Job* job) {
  const auto [device, why_no_gpu] = choose_device(arguments.device, job);
  why_no_gpu_ = why_no_gpu;
  const int64_t gpus = mesh_.world().sum(device.is_cuda() ? 1 : 0, "the ranks' devices");
  if (gpus != 0 && gpus != mesh_.world().size()) {
    throw DeviceError(absl::StrCat("only ", gpus, " of ", mesh_.world().size(),
                                   " ranks have a GPU; --device cuda says why, and --device cpu uses none"));
  }
  if (job != nullptr)
    ranks_on_the_device_ =
        device.is_cuda() ? distributed::share_gpu(job->world(), device) : job->host().size();
  return {device, arguments.dtype_on(device.info().kind)};
}

PackedRows Setup::read(std::span<const nn::Path> files, const std::string& token_type) {
  CorpusReader reader(tokenizer_, reader_options(token_type, &source_));
  PackedRows rows(reader.read(files), seq());
  uses_text_ = uses_text_ || reader.has_read_text();
  longest_row_ = std::max(longest_row_, rows.longest_row());
  if (rows.size() == 0) {
    throw FileError(
        absl::StrCat(files.front().string(), files.size() > 1 ? " and the files after it have" : " has",
                     " nothing to predict: a document needs two tokens, and a label that is not -100"));
  }
  require_same_on_all_ranks("data", absl::StrCat(rows.corpus().fingerprint()));
  return rows;
}

ShuffledBatches Setup::batches(const DataArguments& data, int64_t batch_rows, uint64_t seed) {
  CorpusReader reader(tokenizer_, reader_options(data.token_type, &source_));
  std::optional<ShuffledBatches> stream = reader.stream(data.files, seq(), batch_rows, seed);
  if (!stream) return {read(data.files, data.token_type), batch_rows, seed};
  ShuffledBatches batches = *std::move(stream);
  uses_text_ = uses_text_ || reader.has_read_text();
  longest_row_ = seq();
  require_same_on_all_ranks("data", batches.fingerprint());
  // Stopping now would lose the run, which could not be resumed with a mended file.
  batches.skip_faults(
      [notes = notes_](const std::string& message) { *notes << "warning: left out: " << message << '\n'; });
  *notes_ << "The data is large, so it is encoded as the run goes; `weft tokenize` would check and shuffle "
             "it all first\n";
  return batches;
}

std::vector<int32_t> Setup::encode(const std::string& text, const std::string& origin) {
  uses_text_ = true;
  return tokenizer_.encode(text, origin);
}

int64_t Setup::fit_micro_batch(const TrainArguments& arguments, int64_t batch) {
  const DeviceInfo& device = placement_.device.info();
  const DryRun dry_run(*source_.config, {device, placement_.dtype, mesh_.shape(), arguments.trainer,
                                         std::bind_front(make_rule, arguments), batch,
                                         longest_row_ > 0 ? longest_row_ : seq()});
  with_memory_advice("--lora-rank, --experts nf4 or more ranks would need less", [&] {
    require_room("the weights, their gradients and the optimizer's state",
                 static_cast<double>(dry_run.state_bytes()), placement_.device);
  });
  const size_t memory = device.memory_bytes / ranks_on_the_device_;
  const int64_t rows = dry_run.micro_batch(arguments.data.micro_batch, memory);
  // A GPU says when it is full, but a host's system may kill the process. Short rows may still fit.
  if (!placement_.device.is_cuda()) {
    if (const auto peak = static_cast<double>(dry_run.measure(rows).peak);
        peak > usable_memory(device.kind, memory)) {
      memory_warning_ = absl::StrFormat(
          "a step may need %.1f GiB of the %.1f GiB that this process can have, and the system may then kill "
          "it; %s",
          gibibytes(peak), gibibytes(static_cast<double>(memory)), memory_advice(arguments, rows));
    }
  }
  return rows;
}

LoadedModel Setup::load() const { return load_with(source_.weights(seed_)); }

LoadedModel Setup::load_blank(const Preparation& prepare) const {
  return load_with([](const std::string& /*name*/, const Tensor& /*out*/, int64_t /*offset*/) {}, prepare);
}

LoadedModel Setup::load_with(const nn::WeightSource& weights, const Preparation& prepare) const {
  const nn::ModelConfig& config = *source_.config;
  std::unique_ptr<nn::LanguageModel> model = config.build(placement_);
  if (prepare) prepare(*model);
  const distributed::ShardedBackbone sharded = distributed::shard_model(*model, mesh_, weights);
  for (const std::string& warning : source_.warnings) *notes_ << "warning: " << warning << '\n';
  if (!why_no_gpu_.empty()) *notes_ << "Using the CPU: " << why_no_gpu_ << '\n';
  if (!memory_warning_.empty()) *notes_ << "warning: " << memory_warning_ << '\n';
  if (uses_text_ && tokenizer_.is_bytes() && config.vocabulary > 2 * Tokenizer::kByteCount) {
    *notes_ << "warning: text is read as bytes, which are only 256 of the model's " << config.vocabulary
            << " tokens\n";
  }
  if (seq() > config.max_positions) {
    *notes_ << "warning: --seq " << seq() << " is above the model's max_position_embeddings, "
            << config.max_positions << '\n';
  }
  return {std::move(model), sharded};
}

LoadedModel Setup::load_for_inference() const {
  const distributed::MeshShape& mesh = mesh_.shape();
  with_memory_advice("--experts nf4, --dtype bf16 or more ranks would need less", [&] {
    require_room_for_weights(*source_.config, placement_, mesh.ranks() / mesh.replicas);
  });
  LoadedModel loaded = load();
  if (source_.folder.empty())
    *notes_ << "warning: the weights are random; a trained model is a folder, such as DIR/model\n";
  return loaded;
}

void Setup::save(const LoadedModel& loaded, const nn::Path& folder, const nn::Path& checkpoint) const {
  const auto gather = [&](const nn::Parameter& parameter) {
    const distributed::Shard& shard = loaded.sharded.shard(parameter.id());
    return loaded.sharded.whole(shard, shard.parameter.value());
  };
  const nn::ModelConfig& config = *source_.config;
  const bool writes = mesh_.rank() == 0;
  std::vector<nn::Weight> weights = config.weights(placement_.dtype);
  if (config.adaptation.lora && !checkpoint.empty()) {
    std::string names;
    distributed::on_first_rank(mesh_.world(), "linking the frozen weights", [&] {
      names = absl::StrJoin(distributed::link_frozen_parameters(checkpoint, folder / kFrozenBase), " ");
    });
    const std::set<std::string> linked =
        absl::StrSplit(mesh_.world().broadcast(names, "the linked weights"), ' ');
    std::erase_if(weights, [&](const nn::Weight& weight) { return linked.contains(weight.name); });
  }
  nn::save_pretrained(config, weights, nn::parameters_of(*loaded.model, gather), folder,
                      {.dtype = placement_.dtype, .writes = writes});
  if (writes && uses_text_) tokenizer_.save(folder);
  if (writes && !uses_text_) tokenizer_.copy_files(folder);
}

}  // namespace weft::train
