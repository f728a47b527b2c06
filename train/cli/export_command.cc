// `weft export`, which holds one weight at a time.
#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <ostream>
#include <set>

#include "weft/dsl/error.h"
#include "weft/nn/adapt/adapt.h"
#include "weft/nn/adapt/adaptation_json.h"
#include "weft/nn/adapt/merge.h"
#include "weft/nn/adapt/peft.h"
#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/optimizer/gradient_norm.h"
#include "weft/train/carried.h"
#include "weft/train/cli/commands.h"
#include "weft/train/cli/data_options.h"
#include "weft/train/cli/device_choice.h"
#include "weft/train/cli/generation_config.h"
#include "weft/train/cli/new_folder.h"
#include "weft/train/model_source.h"
#include "weft/train/run_notes.h"

namespace weft::train {
namespace {

struct Exported {
  std::shared_ptr<const nn::ModelConfig> config;
  nn::WeightSource weights;
};

/// Whether `trained` is `original`, as it is or rounded to bf16.
bool is_untrained(const Tensor& trained, const Tensor& original) {
  const auto equals = [&](const Tensor& other) {
    const Tensor difference = ops::add(trained, ops::scale(other, -1));
    return ops::sum_of_squares(std::array{difference}).to_floats().front() == 0;
  };
  return equals(original) || equals(ops::cast(ops::cast(original, bf16), f32));
}

/// A model that is published in FP8 or MXFP4 has no other original weights.
ModelSource open_base(const std::string& name) {
  ModelSource base = ModelSource::open(name, nn::Purpose::inference);
  if (!nn::has_provenance(base.config->source)) base.decode_experts();
  if (!base.config->adaptation.empty() || base.folder.empty())
    throw ValueError("--base needs a folder of float weights without adapters");
  return base;
}

/// The trained model, with the float weights of `base` in place of those that the run quantized or rounded.
/// Counts in `changed` the other weights that differ from the base's.
Exported over_base(const Exported& trained, const ModelSource& base, int64_t& changed) {
  if (const std::string field = base_change(trained.config->source, base.config->source); !field.empty())
    throw ValueError("--base is not the model that the run started from: its config has another " + field);

  std::map<std::string, Shape> trained_shapes;
  for (const nn::Weight& weight : trained.config->weights()) trained_shapes[weight.name] = weight.shape;
  std::set<std::string> were_packed;
  std::set<std::string> comparable;
  for (const nn::Weight& weight : base.config->weights()) {
    if (!trained_shapes.contains(weight.name)) {
      were_packed.insert(weight.name);
    } else if (trained_shapes[weight.name] == weight.shape && is_float(weight.dtype)) {
      comparable.insert(weight.name);
    }
  }
  nn::Adaptation without_quantization = trained.config->adaptation;
  without_quantization.experts.reset();
  const auto read = [=, &changed, originals = base.weights()](const std::string& name, const Tensor& out,
                                                              int64_t offset) {
    (were_packed.contains(name) ? originals : trained.weights)(name, out, offset);
    if (!comparable.contains(name)) return;
    const Tensor flat = out.reshape({out.elements()});
    const Tensor original = Tensor::empty_like(flat);
    originals(name, original, offset);
    if (is_untrained(flat, original)) {
      ops::copy(original, flat);
    } else {
      ++changed;
    }
  };
  return {nn::readapted(*trained.config, without_quantization), read};
}

}  // namespace

void run(const ExportArguments& arguments, const Console& console) {
  if (std::error_code ignored; !std::filesystem::is_directory(arguments.run, ignored))
    throw FileError(arguments.run +
                    " is neither a run's folder with a checkpoint or a model, nor a model's folder");
  // With the slash, a folder that has a preset's name is still a folder.
  ModelSource trained = ModelSource::open(nn::Path(arguments.run) / "", nn::Purpose::inference);
  trained.adapt({});
  Exported exported{trained.config, trained.weights()};
  int64_t changed = 0;
  const ModelSource base = arguments.base.empty() ? trained : open_base(arguments.base);
  if (!arguments.base.empty()) exported = over_base(exported, base, changed);
  const nn::WeightSource& weights = exported.weights;
  std::vector<std::string> warnings = trained.warnings;
  const nn::CarriedTensors carried = arguments.adapters ? nn::CarriedTensors() : carried_by(base, warnings);
  for (const std::string& warning : warnings) console.notes << "warning: " << warning << '\n';
  const Device device = choose_device(arguments.device).device;
  const nn::ModelConfig& config = *exported.config;
  write_new_folder(arguments.out, [&](const nn::Path& to) {
    if (arguments.adapters) {
      nn::save_peft_adapters(config, weights, to);
    } else {
      nn::save_merged(config, weights, device, to,
                      {.dtype = arguments.dtype == "f32" ? f32 : bf16,
                       .shard_bytes = static_cast<size_t>(std::min(arguments.shard_gigabytes, 1e9) * 1e9)},
                      carried);
    }
    open_tokenizer({}, &trained).copy_files(to);
    write_generation_config(trained.generation_config(), to);
  });
  if (changed > 0)
    console.notes << changed << " weights differ from those of --base, and are the run's own.\n";
  if (arguments.adapters && config.adaptation.experts)
    console.notes << "These adapters were trained on quantized experts, so on other weights than those they "
                     "give a slightly different model.\n";
  console.notes << "Saved the " << (arguments.adapters ? "adapters" : "model") << " of "
                << trained.folder.string() << " in " << arguments.out.string() << '\n';
}

}  // namespace weft::train
