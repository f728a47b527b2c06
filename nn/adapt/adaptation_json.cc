#include "weft/nn/adapt/adaptation_json.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "weft/nn/models/config_fields.h"
#include "weft/ops/quant/codec.h"

namespace weft::nn {
namespace {

constexpr const char* kSection = "weft_adaptation";
constexpr const char* kStoredType = "weft_adapted";
constexpr const char* kForeignSection = "quantization_config";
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
  require_word(json["quant_method"], "awq");
  for (const char* layout : {"version", "format", "checkpoint_format"}) {
    if (json[layout].present()) require_word(json[layout], "gemm");
  }
  require_default(either(json["bits"], json["w_bit"]), "4");
  require_default(json["zero_point"], "true");
  return {ops::Scheme::awq, read_size(either(json["group_size"], json["q_group_size"]), ops::kAwqGroup)};
}

Quantization read_quantization(const Json& json) {
  for (const ops::Scheme scheme : {ops::Scheme::nf4, ops::Scheme::awq}) {
    if (json["scheme"].string() == scheme_name(scheme)) return {scheme, read_size(json["block"])};
  }
  json["scheme"].refuse("needs to be nf4 or awq");
}

LoraOptions read_lora(const Json& json) {
  const double dropout = read_dropout(json["dropout"]);
  return {read_size(json["rank"]), read_positive(json["alpha"]), dropout, json["rank_stabilized"].flag()};
}

}  // namespace

Adaptation read_adaptation(const Json& json) {
  Adaptation adaptation;
  if (json[kForeignSection].present()) adaptation.experts = read_awq(json[kForeignSection]);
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

Provenance read_provenance(const Json& json) {
  const Json folder = json[kSection]["source"];
  return {folder.present() ? folder.string() : "", read_names(json[kSection]["source_names"]),
          json[kSection]["source_changed"].flag_or(false)};
}

Json with_adaptation(const Json& json, const Adaptation& adaptation) {
  return with_adaptation(json, adaptation, read_provenance(json));
}

Json with_adaptation(const Json& json, const Adaptation& adaptation, const Provenance& provenance) {
  Json plain = json.without(kSection).without(kForeignSection);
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
  // Of an AWQ checkpoint Weft keeps only the experts packed, so what it saves is no longer one.
  const Json own = with_adaptation(json, read_adaptation(json));
  return own[kSection].present() ? own.with("model_type", Json::quote(kStoredType)) : own;
}

Json as_family(const Json& json) {
  if (!json["model_type"].present() || json["model_type"].string() != kStoredType) return json;
  return json.with("model_type", Json::quote(json[kSection]["model_type"].string()));
}

}  // namespace weft::nn
