// `weft export`, which holds one weight at a time.
#include <algorithm>
#include <filesystem>
#include <ostream>

#include "weft/distributed/checkpoint/manifest.h"
#include "weft/dsl/error.h"
#include "weft/nn/adapt/merge.h"
#include "weft/nn/adapt/peft.h"
#include "weft/nn/models/weights.h"
#include "weft/train/cli/commands.h"
#include "weft/train/cli/device_choice.h"
#include "weft/train/cli/new_folder.h"
#include "weft/train/cli/resume.h"
#include "weft/train/model_source.h"
#include "weft/train/run_folder.h"
#include "weft/train/text/tokenizer.h"

namespace weft::train {
namespace {

namespace fs = std::filesystem;

struct Trained {
  nn::Path path;
  std::shared_ptr<const nn::ModelConfig> config;
  nn::WeightSource weights;
  /// As Tokenizer takes it.
  nn::Path tokenizer;
};

Trained from_folder(const nn::Path& folder) {
  const ModelSource source = ModelSource::open(folder);
  return {folder, source.config, source.weights(), folder};
}

/// A checkpoint holds no tokenizer. What the run started from has it, and so has the run's model.
nn::Path find_tokenizer(const distributed::Checkpoint& checkpoint, std::ostream& notes) {
  const ModelArguments given = arguments_of(checkpoint).model;
  const bool is_named = !given.tokenizer.empty();
  nn::Path origin = is_named ? given.tokenizer : given.name;
  std::error_code ignored;
  // Only a preset has a name that is not an absolute path.
  if (origin.is_absolute() && fs::exists(is_named ? origin : origin / "tokenizer.json", ignored))
    return origin;
  // The model beside it may still be that of a run which this one overwrites.
  if (nn::Path model = checkpoint.path() / "../../model";
      fs::exists(model / "config.json", ignored) &&
      config_change(nn::Json::read(model / "config.json"), config_of(checkpoint)).empty()) {
    return model;
  }
  if (origin.is_relative()) return {};
  if (!fs::exists(origin, ignored))
    notes << "warning: " << origin.string() << " is gone, so the export has no tokenizer\n";
  return fs::is_directory(origin, ignored) ? origin : nn::Path();
}

Trained from_checkpoint(const distributed::Checkpoint& checkpoint, std::ostream& notes) {
  const auto read = [checkpoint](const std::string& name, const Tensor& out, int64_t offset) {
    nn::copy_elements(checkpoint.whole(name, out.device()), offset, out);
  };
  return {checkpoint.path(), nn::read_config(config_of(checkpoint)), read, find_tokenizer(checkpoint, notes)};
}

Trained open_trained(const nn::Path& path, std::ostream& notes) {
  std::error_code ignored;
  if (fs::exists(path / "config.json", ignored)) return from_folder(path);
  if (distributed::is_checkpoint(path)) return from_checkpoint(distributed::Checkpoint(path), notes);
  // A run that was resumed and cut short has checkpoints that are newer than its model.
  const nn::Path model = path / "model";
  if (fs::exists(model / "config.json", ignored) && fs::last_write_time(model / "config.json", ignored) >=
                                                        fs::last_write_time(path / "checkpoints", ignored)) {
    return from_folder(model);
  }
  std::vector<std::string> passed_over;
  const std::optional<distributed::Checkpoint> newest = RunFolder::newest_checkpoint(path, {}, &passed_over);
  warn_of_passed_over(passed_over, notes);
  if (newest) return from_checkpoint(*newest, notes);
  if (fs::exists(model / "config.json", ignored)) return from_folder(model);
  throw FileError(path.string() +
                  " is neither a run's folder with a checkpoint or a model, nor a model's folder");
}

}  // namespace

void run(const ExportArguments& arguments, const Console& console) {
  const Trained trained = open_trained(arguments.run, console.notes);
  const Device device = choose_device(arguments.device).device;
  const nn::ModelConfig& config = *trained.config;
  write_new_folder(arguments.out, [&](const nn::Path& to) {
    if (arguments.adapters) {
      nn::save_peft_adapters(config, trained.weights, to);
    } else {
      nn::save_merged(config, trained.weights, device, to,
                      {.dtype = arguments.dtype == "f32" ? f32 : bf16,
                       .shard_bytes = static_cast<size_t>(std::min(arguments.shard_gigabytes, 1e9) * 1e9)});
    }
    Tokenizer(config.vocabulary, trained.tokenizer).copy_files(to);
  });
  if (arguments.adapters && config.adaptation.experts)
    console.notes << "These adapters were trained on quantized experts, so on the original weights they give "
                     "a slightly different model.\n";
  console.notes << "Saved the " << (arguments.adapters ? "adapters" : "model") << " of "
                << trained.path.string() << " in " << arguments.out.string() << '\n';
}

}  // namespace weft::train
