// `weft quantize`, which holds one weight at a time.
#include <absl/strings/str_format.h>

#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <ostream>

#include "weft/dsl/error.h"
#include "weft/nn/adapt/adaptation_json.h"
#include "weft/nn/models/saved_config.h"
#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/optimizer/gradient_norm.h"
#include "weft/ops/quant/codec.h"
#include "weft/train/cli/commands.h"
#include "weft/train/cli/generation_config.h"
#include "weft/train/cli/new_folder.h"
#include "weft/train/cli/setup.h"
#include "weft/train/source_weights.h"

namespace weft::train {
namespace {

/// What the model's folder holds, as far as its config says.
DType stored_dtype(const nn::ModelConfig& config) {
  const nn::Json name = nn::text_field(
      config.source, nn::text_field(config.source, "dtype").present() ? "dtype" : "torch_dtype");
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

}  // namespace

void run(const QuantizeArguments& arguments, const Console& console) {
  const std::string& scheme = arguments.model.adaptation.experts;
  if (scheme == "float") throw ValueError("--experts float quantizes nothing: weft export decodes experts");
  const auto present =
      ModelSource::open(arguments.model.name, nn::Purpose::inference).config->adaptation.experts;
  if (present && (present->scheme != ops::Scheme::fp8 || scheme == "fp8"))
    throw ValueError("the experts of " + arguments.model.name + " are quantized already");
  Setup setup(arguments.model, console, nn::Purpose::inference);
  const nn::CarriedTensors carried = setup.find_carried();
  const ModelSource& source = setup.source();
  const nn::Quantization quantization = source.config->adaptation.experts.value();

  std::map<std::string, QuantizationError> errors;
  const nn::WeightSource weights =
      source_weights(source, arguments.model.seed,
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
    nn::save_pretrained(*source.config, source.config->weights(dtype), provide, to, {.dtype = dtype},
                        carried);
    setup.tokenizer().copy_files(to);
    write_generation_config(setup.generation_config(), to);
  });
  report(errors, quantization, console.results);
  if (source.folder.empty())
    console.notes << "warning: the weights are random; a trained model is a folder\n";
  if (quantization.scheme == ops::Scheme::awq)
    console.notes
        << "These are AWQ's layout with round-to-nearest: no activations were used to calibrate them.\n";
  for (const std::string& warning : source.warnings) console.notes << "warning: " << warning << '\n';
  const bool is_wefts = nn::has_provenance(nn::Json::read(arguments.out / "config.json"));
  if (!is_wefts && quantization.scheme == ops::Scheme::fp8 &&
      std::gcd(source.config->hidden, source.config->expert_width) % quantization.block != 0) {
    console.notes << "warning: blocks of " << quantization.block
                  << " do not divide the experts' widths, and transformers may misread the short ones\n";
  }
  console.notes << "Saved the model in " << arguments.out.string()
                << (is_wefts ? ". Only Weft reads it.\n" : "\n");
}

}  // namespace weft::train
