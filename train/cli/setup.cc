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
#include "weft/train/cli/freezing.h"
#include "weft/train/cli/generation_config.h"
#include "weft/train/cli/loaded_data.h"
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
      generation_config_(read_generation_config(source_, arguments.tokenizer)),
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

void Setup::accept(const LoadedData& data) {
  require_same_on_all_ranks("data", data.batches.fingerprint());
  uses_text_ = uses_text_ || data.uses_text;
  for (const PackedRows& rows : data.sources) longest_row_ = std::max(longest_row_, rows.longest_row());
  if (data.is_streamed) longest_row_ = seq();
  for (const PackedRows& rows : data.sources)
    has_full_rows_ = has_full_rows_ && 4 * rows.corpus().tokens() >= 3 * rows.size() * rows.longest_row();
}

PackedRows Setup::read(const DataArguments& data) {
  const LoadedData loaded = LoadedData::load(data, source_, tokenizer_, {.samples_labels = true});
  accept(loaded);
  data_notes_ += loaded.counts.findings.warnings();
  return loaded.sources.front();
}

TrainingData Setup::read_for_training(const TrainArguments& arguments, int64_t batch_rows) {
  LoadedData loaded =
      LoadedData::load(arguments.data, source_, tokenizer_,
                       {.batch_rows = batch_rows, .seed = seed_, .streams = true, .samples_labels = true});
  accept(loaded);
  generation_config_ = with_stop_tokens(generation_config_, source_.config->source, loaded.stop_tokens);
  data_notes_ += loaded.summary(batch_rows) + loaded.counts.findings.warnings();
  if (loaded.is_streamed) {
    data_notes_ +=
        "The data is large, so it is encoded as the run goes; `weft tokenize` would check and shuffle it all "
        "first\n";
  }
  // Stopping at a fault of a stream would lose the run, which could not be resumed with a mended file.
  loaded.batches.skip_faults(
      [notes = notes_](const std::string& message) { *notes << "warning: left out: " << message << '\n'; });
  if (!arguments.held_out_files.empty()) {
    DataArguments held_out = arguments.data;
    held_out.files = arguments.held_out_files;
    held_out.weights.clear();
    held_out.held_out_share = 0;
    const LoadedData other = LoadedData::load(held_out, source_, tokenizer_, {.samples_labels = true});
    accept(other);
    data_notes_ += other.counts.findings.warnings("--eval-data: ");
    loaded.held_out = other.sources.front();
  }
  return {std::move(loaded.batches), std::move(loaded.held_out)};
}

std::vector<int32_t> Setup::encode(const std::string& text, const std::string& origin) {
  uses_text_ = true;
  return tokenizer_.encode(text, origin);
}

TrainerOptions Setup::fit_to_memory(const TrainArguments& arguments, int64_t batch) {
  const DeviceInfo& device = placement_.device.info();
  const int64_t row_tokens = longest_row_ > 0 ? longest_row_ : seq();
  const DryRun dry_run(*source_.config, {device, placement_.dtype, mesh_.shape(), arguments.trainer,
                                         std::bind_front(make_rule, arguments), batch, row_tokens,
                                         [&](nn::LanguageModel& model) {
                                           choose_trained_weights(model, arguments.model.adaptation);
                                         },
                                         arguments.data.pairs()});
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
  TrainerOptions options = arguments.trainer;
  // A larger micro-batch keeps a GPU busy anyway. The graph holds on to its memory, so evaluation needs as
  // much again.
  constexpr int64_t kSmallMicroBatch = 2048;
  const auto graph_pays = [&] {
    return placement_.device.is_cuda() && rows * row_tokens <= kSmallMicroBatch && has_full_rows_ &&
           static_cast<double>(2 * dry_run.measure(rows).peak - dry_run.state_bytes()) <=
               usable_memory(device.kind, memory);
  };
  if (arguments.graph == "on" || (arguments.graph == "auto" && graph_pays())) options.graph_seq = row_tokens;
  options.micro_batch = rows;
  options.reshard = arguments.reshard || dry_run.must_reshard(rows, memory);
  return options;
}

LoadedModel Setup::load(const Preparation& prepare) const {
  return load_with(source_.weights(seed_), prepare);
}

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
  *notes_ << data_notes_;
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

void Setup::save(const LoadedModel& loaded, const nn::Path& folder, const nn::Path& checkpoint,
                 const nn::CarriedTensors& carried) const {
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
                      {.dtype = placement_.dtype, .writes = writes}, carried);
  if (writes && uses_text_) tokenizer_.save(folder);
  if (writes && !uses_text_) tokenizer_.copy_files(folder);
  if (writes) write_generation_config(generation_config_, folder);
}

}  // namespace weft::train
