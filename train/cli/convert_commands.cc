// `weft quantize` and `weft export`. Both hold one weight at a time.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <ostream>

#include "weft/dsl/error.h"
#include "weft/nn/adapt/merge.h"
#include "weft/nn/adapt/model_weights.h"
#include "weft/nn/adapt/peft.h"
#include "weft/nn/io/folders.h"
#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/optimizer/gradient_norm.h"
#include "weft/ops/quant/codec.h"
#include "weft/train/cli/commands.h"
#include "weft/train/cli/resume.h"
#include "weft/train/cli/setup.h"
#include "weft/train/run_folder.h"

namespace weft::train {
namespace {

namespace fs = std::filesystem;

/// The folder appears whole or not at all, and never in place of something that has content.
void write_new_folder(const nn::Path& name, const std::function<void(const nn::Path&)>& write) {
  std::error_code error;
  nn::Path path = fs::weakly_canonical(name, error);
  if (error) throw FileError("cannot write " + name.string() + ": " + error.message());
  if (!path.has_filename()) path = path.parent_path();
  if (fs::exists(path, error) && !(fs::is_directory(path, error) && fs::is_empty(path, error)))
    throw FileError(name.string() + " exists and is not an empty folder: choose another --out");
  nn::stage_folder(path);
  try {
    write(nn::staging_path(path));
  } catch (...) {
    fs::remove_all(nn::staging_path(path), error);
    throw;
  }
  nn::publish_folder(path);
}

/// What the model's folder holds, as far as its config says.
DType stored_dtype(const nn::ModelConfig& config) {
  const nn::Json name = config.source[config.source["dtype"].present() ? "dtype" : "torch_dtype"];
  if (!name.present()) return f32;
  if (name.string() == "float16") return f16;
  return name.string() == "bfloat16" ? bf16 : f32;
}

struct QuantizationError {
  double error_squares = 0;
  double weight_squares = 0;
  double weights = 0;
  double bytes = 0;

  void add(const Tensor& values, const ops::PackedWeights& packed) {
    const auto squares = [](const Tensor& x) {
      return ops::sum_of_squares(std::array{ops::contiguous(x)}).to_floats()[0];
    };
    error_squares += squares(ops::add(ops::decode(packed, f32), ops::scale(values, -1)));
    weight_squares += squares(values);
    weights += static_cast<double>(values.elements());
    bytes += static_cast<double>(packed.bytes());
  }
  [[nodiscard]] double relative() const {
    return weight_squares > 0 ? std::sqrt(error_squares / weight_squares) : 0;
  }
};

void report(const std::map<std::string, QuantizationError>& errors, const nn::Quantization& quantization,
            std::ostream& out) {
  QuantizationError total;
  auto worst = errors.begin();
  for (auto each = errors.begin(); each != errors.end(); ++each) {
    total.error_squares += each->second.error_squares;
    total.weight_squares += each->second.weight_squares;
    total.weights += each->second.weights;
    total.bytes += each->second.bytes;
    if (each->second.relative() > worst->second.relative()) worst = each;
  }
  out << absl::StrFormat(
             R"({"scheme": "%s", "block": %d, "weights": %.0f, "bits_per_weight": %.4g, "relative_error": %.6g, )"
             R"("worst_tensor": "%s", "worst_relative_error": %.6g})",
             scheme_name(quantization.scheme), quantization.block, total.weights,
             8 * total.bytes / total.weights, total.relative(), worst->first, worst->second.relative())
      << '\n';
}

/// What `weft export` reads.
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

Trained from_checkpoint(const distributed::Checkpoint& checkpoint, std::ostream& notes) {
  const ModelArguments model = arguments_of(checkpoint).model;
  const auto read = [checkpoint](const std::string& name, const Tensor& out, int64_t offset) {
    nn::copy_elements(checkpoint.whole(name, out.device()), offset, out);
  };
  // A checkpoint holds no tokenizer. The run's model has it, and so has what the run started from.
  std::error_code ignored;
  nn::Path tokenizer = checkpoint.path() / "../../model";
  if (!fs::is_directory(tokenizer, ignored))
    tokenizer = model.tokenizer.empty() ? model.name : model.tokenizer;
  const bool exists = fs::exists(tokenizer, ignored);
  if (!exists && tokenizer.is_absolute())
    notes << "warning: " << tokenizer.string() << " is gone, so the export has no tokenizer\n";
  if (!exists || (model.tokenizer.empty() && !fs::is_directory(tokenizer, ignored))) tokenizer.clear();
  return {checkpoint.path(), nn::read_config(config_of(checkpoint)), read, tokenizer};
}

Trained open_trained(const nn::Path& path, std::ostream& notes) {
  std::error_code ignored;
  if (fs::exists(path / "config.json", ignored)) return from_folder(path);
  if (fs::canonical(path, ignored).filename().string().starts_with("step-"))
    return from_checkpoint(distributed::Checkpoint(path), notes);
  // A run that was resumed and cut short has checkpoints that are newer than its model.
  const nn::Path model = path / "model";
  if (fs::exists(model / "config.json", ignored) && fs::last_write_time(model / "config.json", ignored) >=
                                                        fs::last_write_time(path / "checkpoints", ignored)) {
    return from_folder(model);
  }
  std::vector<std::string> passed_over;
  const std::optional<distributed::Checkpoint> newest = RunFolder::newest_checkpoint(path, {}, &passed_over);
  for (const std::string& problem : passed_over)
    notes << "warning: passing over a checkpoint: " << problem << '\n';
  if (newest) return from_checkpoint(*newest, notes);
  if (fs::exists(model / "config.json", ignored)) return from_folder(model);
  throw FileError(path.string() +
                  " is neither a run's folder with a checkpoint or a model, nor a model's folder");
}

}  // namespace

void run(const QuantizeArguments& arguments, const Console& console) {
  if (ModelSource::open(arguments.model.name).config->adaptation.experts)
    throw ValueError("the experts of " + arguments.model.name + " are quantized already");
  const Setup setup(arguments.model, console);
  const ModelSource& source = setup.source();
  const nn::Quantization quantization = source.config->adaptation.experts.value();

  std::map<std::string, QuantizationError> errors;
  const nn::WeightSource weights =
      nn::model_weights(*source.config, source.folder, arguments.model.seed,
                        [&](const std::string& name, const Tensor& values, const ops::PackedWeights& packed) {
                          errors[name].add(values, packed);
                        });
  const auto provide = [&](const nn::Weight& weight) {
    Tensor value = Tensor::empty(weight.shape, weight.dtype, setup.placement().device);
    weights(weight.name, value, 0);
    return value;
  };
  const DType dtype = arguments.model.dtype.empty() ? stored_dtype(*source.config) : setup.placement().dtype;
  write_new_folder(arguments.out, [&](const nn::Path& to) {
    nn::save_pretrained(*source.config, source.config->weights(dtype), provide, to, {.dtype = dtype});
    setup.tokenizer().save(to, /*used=*/false);
  });
  report(errors, quantization, console.results);
  if (source.folder.empty())
    console.notes << "warning: the weights are random; a trained model is a folder\n";
  if (quantization.scheme == ops::Scheme::awq)
    console.notes
        << "These are AWQ's layout with round-to-nearest: no activations were used to calibrate them.\n";
  console.notes << "Saved the model in " << arguments.out.string() << ". Only Weft reads it.\n";
}

void run(const ExportArguments& arguments, const Console& console) {
  const Trained trained = open_trained(arguments.run, console.notes);
  const std::string best = cuda_device_count() > 0 ? "cuda" : "cpu";
  const Device device = Device::parse(arguments.device == "auto" ? best : arguments.device);
  const nn::ModelConfig& config = *trained.config;
  write_new_folder(arguments.out, [&](const nn::Path& to) {
    if (arguments.adapters) {
      nn::save_peft_adapters(config, trained.weights, to);
    } else {
      nn::save_merged(config, trained.weights, device, to,
                      {.dtype = arguments.dtype == "f32" ? f32 : bf16,
                       .shard_bytes = static_cast<size_t>(std::min(arguments.shard_gigabytes, 1e9) * 1e9)});
    }
    Tokenizer(config.vocabulary, trained.tokenizer).save(to, /*used=*/false);
  });
  if (arguments.adapters && config.adaptation.experts)
    console.notes << "These adapters were trained on quantized experts, so on the original weights they give "
                     "a slightly different model.\n";
  console.notes << "Saved the " << (arguments.adapters ? "adapters" : "model") << " of "
                << trained.path.string() << " in " << arguments.out.string() << '\n';
}

}  // namespace weft::train
