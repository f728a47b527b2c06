#include "weft/nn/models/config.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <array>
#include <string>

#include "weft/nn/models/family.h"
#include "weft/ops/attention/attention.h"

namespace weft::nn {
namespace {

constexpr std::array kFamilies = {&kQwen3Moe};

const Family& find_family(const Json& model_type) {
  std::vector<std::string> known;
  for (const Family* family : kFamilies) {
    if (model_type.present() && model_type.string() == family->model_type) return *family;
    known.emplace_back(family->model_type);
  }
  model_type.refuse("needs to be a family that Weft knows: " + absl::StrJoin(known, ", "));
}

double read_positive(const Json& field, double fallback) {
  const double value = field.number_or(fallback);
  if (value <= 0) field.refuse("needs to be above 0");
  return value;
}

double read_weight(const Json& field, double fallback) {
  const double value = field.number_or(fallback);
  if (value < 0) field.refuse("needs to be 0 or more");
  return value;
}

void read_attention(const Json& json, DecoderConfig& config) {
  config.heads = read_size(json["num_attention_heads"]);
  config.kv_heads = read_size(json["num_key_value_heads"]);
  if (config.heads % config.kv_heads != 0) {
    json["num_key_value_heads"].refuse(absl::StrCat("needs to divide num_attention_heads, ", config.heads));
  }
  const Json head_dim = json["head_dim"];
  config.head_size = head_dim.present() ? read_size(head_dim) : config.hidden / config.heads;
  if (config.head_size == 0 || config.head_size % 2 != 0 || config.head_size > ops::kMaxHeadSize) {
    head_dim.refuse(absl::StrCat("so a head has ", config.head_size,
                                 " channels; it needs an even number from 2 to ", ops::kMaxHeadSize));
  }
  require_default(json["attention_bias"], "false");
  require_default(json["attention_dropout"], "0");
  if (json["layer_types"].present()) {
    for (const Json& type : json["layer_types"].items()) require_default(type, R"("full_attention")");
  }
}

/// transformers 4 writes `rope_theta` and `rope_scaling`, and transformers 5 `rope_parameters`.
void read_rope(const Json& json, DecoderConfig& config) {
  Json theta = json["rope_theta"];
  for (const Json& settings : {json["rope_parameters"], json["rope_scaling"]}) {
    require_default(settings["rope_type"], R"("default")");
    require_default(settings["type"], R"("default")");
    require_default(settings["partial_rotary_factor"], "1");
    if (!settings["rope_type"].present() && !settings["type"].present())
      require_default(settings["factor"], "1");
    theta = either(theta, settings["rope_theta"]);
  }
  require_default(json["partial_rotary_factor"], "1");
  config.rope_theta = read_positive(theta, 10000);
}

void read_special_tokens(const Json& json, DecoderConfig& config) {
  const int64_t last = config.vocabulary - 1;
  if (const Json end = json["eos_token_id"]; end.present()) {
    config.end_tokens = end.is_array() ? end.integers(0, last) : std::vector{end.integer(0, last)};
  }
  if (const Json padding = json["pad_token_id"]; padding.present()) {
    // As in PyTorch, a negative one counts from the end.
    config.padding_token =
        (padding.integer(-config.vocabulary, last) + config.vocabulary) % config.vocabulary;
  }
}

}  // namespace

int64_t read_size(const Json& field) { return field.integer(1, DecoderConfig::kMaxSize); }

Json either(const Json& first, const Json& second) {
  if (!second.present()) return first;
  if (first.present() && first != second) {
    second.refuse(absl::StrCat("but ", first.field(), " is ", absl::StripAsciiWhitespace(first.dump())));
  }
  return second;
}

void require_default(const Json& field, std::string_view supported) {
  if (field.present() && field != Json::parse(supported, "a default")) {
    field.refuse("but Weft supports only " + std::string(supported));
  }
}

double DecoderConfig::parameter_count() const {
  const auto real = [](int64_t size) { return static_cast<double>(size); };
  const double attention = real(qkv_width() + heads * head_size) * real(hidden) + real(2 * head_size);
  const double mixture = real(experts * hidden) * real(3 * expert_width + 1);
  const double tables = real(vocabulary * hidden) * (tied_head ? 1 : 2);
  return tables + real(hidden) + real(layers) * (attention + mixture + real(2 * hidden));
}

DecoderConfig read_config(const Json& json) {
  DecoderConfig config{.family = &find_family(json["model_type"]), .source = json};
  config.vocabulary = read_size(json["vocab_size"]);
  config.hidden = read_size(json["hidden_size"]);
  config.layers = json["num_hidden_layers"].integer(1, DecoderConfig::kMaxLayers);
  config.tied_head = json["tie_word_embeddings"].flag_or(false);
  config.norm_epsilon = read_weight(json["rms_norm_eps"], 1e-6);
  config.initial_deviation = read_positive(json["initializer_range"], 0.02);
  config.balance_weight = read_weight(json["router_aux_loss_coef"], 0.001);
  const Json max_positions = json["max_position_embeddings"];
  config.max_positions = max_positions.present() ? read_size(max_positions) : 32768;
  require_default(json["hidden_act"], R"("silu")");
  require_default(json["quantization_config"], "null");
  read_attention(json, config);
  read_rope(json, config);
  read_special_tokens(json, config);
  config.family->read_own_fields(json, config);
  return config;
}

}  // namespace weft::nn
