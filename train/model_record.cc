#include "weft/train/model_record.h"

#include <nlohmann/json.hpp>
#include <regex>

#include "weft/nn/io/files.h"
#include "weft/nn/io/folders.h"
#include "weft/nn/io/json.h"
#include "weft/nn/models/config_fields.h"

namespace weft::train {
namespace {

constexpr const char* kRecordFile = "weft_run.json";
constexpr int kRecordVersion = 1;

}  // namespace

std::optional<ModelRecord> ModelRecord::read(const nn::Path& folder) {
  if (std::error_code ignored; !std::filesystem::exists(folder / kRecordFile, ignored)) return std::nullopt;
  const nn::Json json = nn::Json::read(folder / kRecordFile);
  nn::require_version(json["version"], kRecordVersion);
  ModelRecord record{.step = json["step"].integer()};
  for (const nn::Json& name : json["files"].items()) record.files.insert(name.string());
  return record;
}

ModelRecord ModelRecord::of_first_release(const nn::Path& folder, int64_t step) {
  static const std::regex written(
      R"(model(-\d+-of-\d+)?\.safetensors|tokenizer\.model|merges\.txt|chat_template\.jinja|)"
      R"((config|model\.safetensors\.index|tokenizer|vocab|tokenizer_config|special_tokens_map|added_tokens|)"
      R"(chat_template|generation_config)\.json)");
  ModelRecord record{.step = step, .files = nn::entry_names(folder)};
  std::erase_if(record.files, [](const std::string& name) { return !std::regex_match(name, written); });
  return record;
}

void ModelRecord::write(const nn::Path& folder) const {
  const nlohmann::json json{{"version", kRecordVersion}, {"step", step}, {"files", files}};
  nn::write_text(folder / kRecordFile, json.dump(2) + "\n");
}

bool ModelRecord::lists(const std::string& name) const { return name == kRecordFile || files.contains(name); }

}  // namespace weft::train
