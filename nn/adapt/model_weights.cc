#include "weft/nn/adapt/model_weights.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/nn/adapt/adapt.h"
#include "weft/nn/adapt/adaptation_json.h"
#include "weft/nn/adapt/decoded_experts.h"
#include "weft/nn/io/safetensors_folder.h"
#include "weft/nn/models/pretrained.h"
#include "weft/nn/models/stored_tensor.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/quant/codec.h"

namespace weft::nn {
namespace {

/// Of the float weights that are in memory at once, unless one expert has more.
constexpr int64_t kChunkElements = int64_t{1} << 26;

const std::map<std::string, Tensor ops::PackedWeights::*> kParts{{"codes", &ops::PackedWeights::codes},
                                                                 {"scales", &ops::PackedWeights::scales},
                                                                 {"zeros", &ops::PackedWeights::zeros}};

/// Quantizes a projection when one of its tensors is asked for, and keeps the last for its other tensors.
class Quantizer {
 public:
  Quantizer(const Quantization& quantization, WeightSource floats, QuantizationObserver observe)
      : quantization_(quantization), floats_(std::move(floats)), observe_(std::move(observe)) {}

  void read(const Origin& origin, const std::string& part, const Tensor& out, int64_t offset) {
    // Ranks that are threads share a source.
    const std::scoped_lock lock(mutex_);
    if (origin.module != held_ || packed_.codes.device() != out.device()) {
      held_.clear();
      packed_ = {};
      packed_ = quantize(origin, out.device());
      held_ = origin.module;
    }
    copy_elements(packed_.*kParts.at(part), offset, out);
  }

 private:
  ops::PackedWeights quantize(const Origin& origin, Device device) {
    const auto& [scheme, block] = quantization_;
    ops::PackedWeights all = ops::empty_packed(scheme, origin.shape(), block, f16, device);
    const int64_t each = origin.whole[1] * origin.whole[2];
    // NF4's blocks may run across experts.
    const bool are_apart = scheme != ops::Scheme::nf4 || each % block == 0;
    const int64_t step = are_apart ? std::max<int64_t>(kChunkElements / each, 1) : all.experts();
    const bool is_new = observed_.insert(origin.module).second;
    for (int64_t first = 0; first < all.experts(); first += step) {
      const int64_t end = std::min(first + step, all.experts());
      const Tensor whole = Tensor::empty({end - first, origin.whole[1], origin.whole[2]}, f32, device);
      floats_(origin.weight, whole, first * each);
      const Tensor values = whole.slice(1, origin.first_row, origin.first_row + origin.rows);
      ops::PackedWeights chunk;
      try {
        chunk = ops::encode(values, scheme, block);
      } catch (const ValueError& error) {
        throw ValueError(absl::StrCat("cannot quantize ", origin.module, ": ", error.what()));
      }
      if (observe_ && is_new) observe_(origin.module, values, chunk);
      if (end - first == all.experts()) return chunk;
      for (const auto& [name, part] : kParts) {
        if ((all.*part).defined()) ops::copy(chunk.*part, (all.*part).slice(0, first, end));
      }
    }
    return all;
  }

  Quantization quantization_;
  WeightSource floats_;
  QuantizationObserver observe_;
  std::mutex mutex_;
  std::set<std::string> observed_;
  std::string held_;
  ops::PackedWeights packed_;
};

std::string describe(const Quantization& quantization) {
  return absl::StrCat(scheme_name(quantization.scheme), " in blocks of ", quantization.block);
}

void check_extends(const Adaptation& wanted, const Adaptation& present) {
  // Some models are published only in FP8, whose error is small beside that of four bits.
  const auto is_fp8 = [](const Quantization& each) { return each.scheme == ops::Scheme::fp8; };
  if (present.experts && wanted.experts && *wanted.experts != *present.experts &&
      (!is_fp8(*present.experts) || is_fp8(*wanted.experts))) {
    throw ValueError(
        absl::StrCat("the model's experts are ", describe(*present.experts),
                     " already, and are never quantized twice: start from its float weights to get ",
                     describe(*wanted.experts)));
  }
  if (present.lora && wanted.lora && (*wanted.lora != *present.lora || wanted.targets != present.targets)) {
    throw ValueError(absl::StrCat("the model has other adapters already (rank ", present.lora->rank,
                                  ", alpha ", present.lora->alpha, ", on ",
                                  absl::StrJoin(present.targets, ","),
                                  "): ask for none to train those on, or merge them first with weft export"));
  }
}

std::vector<std::string> unusual_names(const ModelConfig& config, const Path& folder) {
  const SafetensorsFolder files(folder);
  std::vector<std::string> names;
  for (const Weight& weight : readapted(config, {})->weights()) {
    const auto found = std::ranges::find_if(weight.spellings,
                                            [&](const Spelling& one) { return holds(files, one[0].name); });
    if (found != weight.spellings.begin() && found != weight.spellings.end())
      names.push_back(found->front().name);
  }
  return names;
}

}  // namespace

Adaptation adaptation_to_read(const Json& stored, const Adaptation& wanted) {
  Adaptation present = read_adaptation(stored);
  check_extends(wanted, present);
  if (is_published_fp8(stored) && wanted.experts != present.experts) present.experts.reset();
  return present;
}

WeightSource model_weights(const ModelConfig& config, const Path& folder, uint64_t seed,
                           const QuantizationObserver& observe) {
  const Adaptation present = folder.empty()
                                 ? Adaptation()
                                 : adaptation_to_read(Json::read(folder / "config.json"), config.adaptation);
  const std::shared_ptr<const ModelConfig> stored = readapted(config, present);
  return adapted_weights(config, present,
                         folder.empty() ? random_weights(stored->weights(), seed)
                                        : checkpoint_weights(*stored, stored->weights(), folder),
                         seed, observe);
}

WeightSource adapted_weights(const ModelConfig& config, const Adaptation& present, WeightSource base,
                             uint64_t seed, const QuantizationObserver& observe) {
  const bool converts_experts = present.experts != config.adaptation.experts;
  if (converts_experts && present.experts) base = with_decoded_experts(*readapted(config, present), base);
  if (config.adaptation.empty()) return base;

  // By the name of the module that holds them.
  std::map<std::string, WeightSource> added;
  const Origins wanted = origins(config);
  if (!present.lora) {
    const auto fresh = std::make_shared<WeightSource>(random_weights(config.weights(), seed));
    for (const Origin& origin : wanted.adapters)
      added[origin.module] = [fresh](auto&&... read) { (*fresh)(read...); };
  }
  if (converts_experts && config.adaptation.experts) {
    const auto quantizer = std::make_shared<Quantizer>(*config.adaptation.experts, base, observe);
    for (const Origin& origin : wanted.packed) {
      added[origin.module] = [quantizer, origin](const std::string& name, const Tensor& out, int64_t offset) {
        quantizer->read(origin, name.substr(origin.module.size() + 1), out, offset);
      };
    }
  }
  return [base = std::move(base), added = std::move(added)](const std::string& name, const Tensor& out,
                                                            int64_t offset) {
    const auto found = added.find(name.substr(0, name.rfind('.')));
    (found == added.end() ? base : found->second)(name, out, offset);
  };
}

std::shared_ptr<const ModelConfig> adapted_config(const ModelConfig& config, const Path& folder,
                                                  Adaptation wanted) {
  if (wanted.lora) wanted.targets = lora_targets(config, wanted.targets);
  Adaptation both = config.adaptation;
  check_extends(wanted, both);
  if (wanted.experts && config.routers == 0) throw ValueError("the model has no routed experts to quantize");
  const Provenance provenance =
      !has_provenance(config.source) && !folder.empty()
          ? Provenance{std::filesystem::absolute(folder).string(), unusual_names(config, folder)}
          : read_provenance(config.source);
  if (wanted.experts) both.experts = wanted.experts;
  if (wanted.lora) {
    both.lora = wanted.lora;
    both.targets = wanted.targets;
  }
  return read_config(with_adaptation(config.source, both, provenance), config.purpose);
}

}  // namespace weft::nn
