#include "weft/train/cli/generation_config.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <vector>

#include "weft/nn/io/files.h"
#include "weft/nn/models/config_fields.h"
#include "weft/nn/models/saved_config.h"

namespace weft::train {
namespace {

constexpr const char* kGenerationFile = "generation_config.json";
constexpr const char* kStopField = "eos_token_id";

/// Where there is a file, transformers no longer takes these from config.json.
nn::Json tokens_of_config(const nn::Json& config) {
  nn::Json tokens = nn::Json::parse("{}", kGenerationFile);
  for (const char* field : {"bos_token_id", kStopField, "pad_token_id"}) {
    const nn::Json value = config[field].present() ? config[field] : nn::text_field(config, field);
    if (value.present()) tokens = tokens.with(field, value.dump());
  }
  return tokens;
}

}  // namespace

nn::Json read_generation_config(const ModelSource& model, const nn::Path& tokenizer) {
  nn::Json own = model.generation_config();
  if (own.present() || tokenizer.empty()) return own;
  std::error_code unreadable;
  const nn::Path file =
      (is_directory(tokenizer, unreadable) ? tokenizer : tokenizer.parent_path()) / kGenerationFile;
  return exists(file, unreadable) ? nn::Json::read(file) : nn::Json();
}

nn::Json with_stop_tokens(const nn::Json& generation_config, const nn::Json& config,
                          std::span<const int32_t> tokens) {
  const nn::Json before = generation_config.present() ? generation_config : tokens_of_config(config);
  std::vector<int64_t> stops = nn::read_token_list(before[kStopField], INT32_MAX);
  const size_t known = stops.size();
  for (const int32_t token : tokens) {
    if (std::ranges::count(stops, token) == 0) stops.push_back(token);
  }
  return stops.size() == known ? generation_config
                               : before.with(kStopField, "[" + absl::StrJoin(stops, ", ") + "]");
}

void write_generation_config(const nn::Json& generation_config, const nn::Path& folder) {
  if (generation_config.present()) nn::write_text(folder / kGenerationFile, generation_config.dump());
}

}  // namespace weft::train
