#include "weft/nn/models/saved_config.h"

#include "weft/nn/adapt/adaptation_json.h"

namespace weft::nn {

Json text_field(const Json& json, std::string_view name) {
  const Json nested = json[kTextConfig][name];
  return nested.present() ? nested : json[name];
}

Json with_text_field(const Json& json, std::string_view name, std::string_view value) {
  if (!json[kTextConfig].present()) return json.with(name, value);
  const Json changed = json.with(kTextConfig, json[kTextConfig].with(name, value).dump());
  return json[name].present() ? changed.with(name, value) : changed;
}

Json with_field_everywhere(const Json& json, std::string_view name, std::string_view value) {
  return with_text_field(json.with(name, value), name, value);
}

Json saved_config(const ModelConfig& config, const SavedAs& saved) {
  const char* half_name = saved.dtype == bf16 ? "bfloat16" : "float16";
  const std::string name = Json::quote(saved.dtype == f32 ? "float32" : half_name);
  Json json = with_field_everywhere(config.source, "dtype", name);
  if (text_field(json, "torch_dtype").present()) json = with_text_field(json, "torch_dtype", name);
  // The class of a whole model with several parts is not that of its text model.
  const bool names_the_whole = json[kTextConfig].present() && json["architectures"].present();
  if (!config.architecture.empty() && !names_the_whole)
    json = json.with("architectures", "[" + Json::quote(config.architecture) + "]");
  if (!saved.carries) {
    for (const std::string& field : config.skipped_layer_fields) json = with_text_field(json, field, "0");
  }
  if (saved.quantization.empty()) return as_stored(with_adaptation(json, config.adaptation));
  return with_adaptation(json, {}).with(kForeignSection, saved.quantization);
}

}  // namespace weft::nn
