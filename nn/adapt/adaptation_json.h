// An Adaptation as part of a config.json.
#pragma once

#include <string>
#include <vector>

#include "weft/nn/adaptation.h"
#include "weft/nn/io/json.h"
#include "weft/nn/models/weights.h"

namespace weft::nn {

constexpr const char* kForeignSection = "quantization_config";

/// From a config.json: Weft's own section, or else the `quantization_config` of an AWQ, FP8 or MXFP4
/// checkpoint.
Adaptation read_adaptation(const Json& json);

/// Whether it is the config of a block-scaled FP8 checkpoint, or of DeepSeek-V4's with FP4 experts.
bool is_published_fp8(const Json& json);

/// What an export needs to know of the checkpoint that an adapted model was first read from.
struct Provenance {
  /// For PEFT's config to name. It may be empty.
  std::string folder;
  /// Its tensors that are not spelled as Weft would save them: the first of each weight.
  std::vector<std::string> unusual_names;
  /// Whether weights of that checkpoint have been trained beside the adapters.
  bool is_changed = false;
};

Provenance read_provenance(const Json& json);
/// Whether a config.json has Weft's own section.
bool has_provenance(const Json& json);
/// Puts first the spellings that the config's provenance names.
void prefer_source_names(const Json& json, std::vector<Weight>& weights);

/// A config.json with that in place of whatever adaptation it had. Without a `provenance` it keeps its own.
Json with_adaptation(const Json& json, const Adaptation& adaptation);
Json with_adaptation(const Json& json, const Adaptation& adaptation, const Provenance& provenance);

/// The JSON text of a list of strings.
std::string spell_names(const std::vector<std::string>& names);

/// On disk, an adapted model has a `model_type` of its own. Other programs then refuse it, where they would
/// have left out its adapters or drawn its experts at random. These two switch between that and the family's.
Json as_stored(const Json& json);
Json as_family(const Json& json);

}  // namespace weft::nn
