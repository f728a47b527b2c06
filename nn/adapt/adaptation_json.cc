#include "weft/nn/adapt/adaptation_json.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <bit>

#include "weft/nn/models/config_fields.h"
#include "weft/nn/models/saved_config.h"
#include "weft/ops/quant/codec.h"

namespace weft::nn {
namespace {

constexpr const char* kSection = "weft_adaptation";
constexpr const char* kStoredType = "weft_adapted";
/// DeepSeek-V4 has it outside the section, and transformers moves it inside.
constexpr const char* kExpertType = "expert_dtype";
constexpr int kVersion = 1;

std::vector<std::string> read_names(const Json& list) {
  std::vector<std::string> names;
  for (const Json& item : list.present() ? list.items() : std::vector<Json>()) names.push_back(item.string());
  return names;
}

Quantization read_awq(const Json& json) {
  const auto require_word = [](const Json& field, const std::string& word) {
    if (absl::AsciiStrToLower(field.string()) != word)
      field.refuse("but Weft supports only " + Json::quote(word));
  };
  for (const char* layout : {"version", "format", "checkpoint_format"}) {
    if (json[layout].present()) require_word(json[layout], "gemm");
  }
  require_default(either(json["bits"], json["w_bit"]), "4");
  require_default(json["zero_point"], "true");
  return {ops::Scheme::awq, read_size(either(json["group_size"], json["q_group_size"]), ops::kAwqGroup)};
}

/// Activations are not quantized, so the scales of a static scheme would go unused.
Quantization read_fp8(const Json& json, const Json& expert_type) {
  require_default(json["fmt"], R"("e4m3")");
  require_default(json["activation_scheme"], R"("dynamic")");
  int64_t block = ops::default_block(ops::Scheme::fp8);
  if (const Json field = json["weight_block_size"]; field.present()) {
    const std::vector<int64_t> sides = field.integers(1, ModelConfig::kMaxSize);
    if (sides.size() != 2 || sides[0] != sides[1] || !std::has_single_bit(static_cast<uint64_t>(sides[0])))
      field.refuse("but Weft supports only square blocks whose side is a power of two");
    block = sides[0];
  }
  if (!expert_type.present() || expert_type.string() == "fp8") return {ops::Scheme::fp8, block};
  if (expert_type.string() != "fp4") expert_type.refuse("needs to be fp8 or fp4");
  return {ops::Scheme::mxfp4, ops::kMxfp4Block};
}

std::string method_of(const Json& section) { return absl::AsciiStrToLower(section["quant_method"].string()); }

Quantization read_foreign(const Json& section, const Json& config) {
  const std::string method = method_of(section);
  if (method == "awq") return read_awq(section);
  if (method == "fp8") return read_fp8(section, either(section[kExpertType], config[kExpertType]));
  if (method != "mxfp4") section["quant_method"].refuse("but Weft supports only awq, fp8 and mxfp4");
  return {ops::Scheme::mxfp4, ops::kMxfp4Block};
}

Quantization read_quantization(const Json& json) {
  for (const ops::Scheme scheme : ops::kSchemes) {
    if (json["scheme"].string() == scheme_name(scheme)) return {scheme, read_size(json["block"])};
  }
  json["scheme"].refuse("needs to be nf4, awq, fp8 or mxfp4");
}

LoraOptions read_lora(const Json& json) {
  const double dropout = read_dropout(json["dropout"]);
  return {read_size(json["rank"]), read_positive(json["alpha"]), dropout, json["rank_stabilized"].flag()};
}

}  // namespace

Adaptation read_adaptation(const Json& json) {
  Adaptation adaptation;
  if (const Json foreign = text_field(json, kForeignSection); foreign.present())
    adaptation.experts = read_foreign(foreign, json);
  const Json section = json[kSection];
  if (!section.present()) return adaptation;
  require_version(section["version"], kVersion);
  if (section["experts"].present()) adaptation.experts = read_quantization(section["experts"]);
  if (section["lora"].present()) {
    adaptation.lora = read_lora(section["lora"]);
    adaptation.targets = read_names(section["lora"]["targets"]);
  }
  return adaptation;
}

bool is_published_fp8(const Json& json) {
  const Json foreign = text_field(json, kForeignSection);
  return foreign.present() && method_of(foreign) == "fp8";
}

Provenance read_provenance(const Json& json) {
  const Json folder = json[kSection]["source"];
  return {folder.present() ? folder.string() : "", read_names(json[kSection]["source_names"]),
          json[kSection]["source_changed"].flag_or(false)};
}

bool has_provenance(const Json& json) { return json[kSection].present(); }

void prefer_source_names(const Json& json, std::vector<Weight>& weights) {
  const std::vector<std::string> names = read_provenance(json).unusual_names;
  for (Weight& weight : weights) {
    std::ranges::stable_partition(weight.spellings, [&](const Spelling& spelling) {
      // The names of a matrix's codes and scales start with its own.
      return std::ranges::any_of(names,
                                 [&](const std::string& name) { return spelling[0].name.starts_with(name); });
    });
  }
}

Json with_adaptation(const Json& json, const Adaptation& adaptation) {
  return with_adaptation(json, adaptation, read_provenance(json));
}

Json with_adaptation(const Json& json, const Adaptation& adaptation, const Provenance& provenance) {
  Json plain = json.without(kSection).without(kForeignSection).without(kExpertType);
  if (json[kTextConfig][kForeignSection].present())
    plain = plain.with(kTextConfig, json[kTextConfig].without(kForeignSection).dump());
  if (adaptation.empty()) return plain;
  std::string text = absl::StrFormat(R"({"version": %d, "model_type": %s, "source": %s, "source_names": %s)",
                                     kVersion, json["model_type"].dump(), Json::quote(provenance.folder),
                                     spell_names(provenance.unusual_names));
  if (provenance.is_changed) text += R"(, "source_changed": true)";
  if (const auto& experts = adaptation.experts) {
    absl::StrAppendFormat(&text, R"(, "experts": {"scheme": "%s", "block": %d})",
                          scheme_name(experts->scheme), experts->block);
  }
  if (const auto& lora = adaptation.lora) {
    absl::StrAppendFormat(
        &text,
        R"(, "lora": {"rank": %d, "alpha": %.17g, "dropout": %.17g, "rank_stabilized": %s, "targets": %s})",
        lora->rank, lora->alpha, lora->dropout, lora->rank_stabilized ? "true" : "false",
        spell_names(adaptation.targets));
  }
  return plain.with(kSection, text + "}");
}

std::string spell_names(const std::vector<std::string>& names) {
  const auto quote = [](std::string* text, const std::string& name) { *text += Json::quote(name); };
  return "[" + absl::StrJoin(names, ",", quote) + "]";
}

Json as_stored(const Json& json) {
  return has_provenance(json) ? json.with("model_type", Json::quote(kStoredType)) : json;
}

Json as_family(const Json& json) {
  if (!json["model_type"].present() || json["model_type"].string() != kStoredType) return json;
  return json.with("model_type", Json::quote(json[kSection]["model_type"].string()));
}

}  // namespace weft::nn
