#include "weft/nn/models/config_fields.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <limits>
#include <string>
#include <vector>

#include "weft/dsl/ir.h"

namespace weft::nn {
namespace {

static_assert(kMaxNormWidth == ir::kMaxTileElements);

void read_heads(const Json& json, ModelConfig& config) {
  config.heads = read_size(json["num_attention_heads"]);
  config.kv_heads = read_size(json["num_key_value_heads"], config.heads);
  if (config.heads % config.kv_heads != 0)
    json["num_key_value_heads"].refuse(absl::StrCat("needs to divide num_attention_heads, ", config.heads));
  config.head_size = read_size(json["head_dim"], config.hidden / config.heads);
}

void read_special_tokens(const Json& json, ModelConfig& config) {
  const int64_t last = config.vocabulary - 1;
  config.end_tokens = read_token_list(json["eos_token_id"], config.vocabulary);
  if (const Json padding = json["pad_token_id"]; padding.present()) {
    // As in PyTorch, a negative one counts from the end.
    config.padding_token =
        (padding.integer(-config.vocabulary, last) + config.vocabulary) % config.vocabulary;
  }
}

}  // namespace

int64_t read_size(const Json& field) { return field.integer(1, ModelConfig::kMaxSize); }

int64_t read_size(const Json& field, int64_t fallback) {
  return field.present() ? read_size(field) : fallback;
}

double read_positive(const Json& field) {
  const double value = field.number();
  if (value <= 0) field.refuse("needs to be above 0");
  if (value < std::numeric_limits<float>::min() || value > std::numeric_limits<float>::max())
    field.refuse("needs to be within the range of a 32-bit float");
  return value;
}

double read_positive(const Json& field, double fallback) {
  return field.present() ? read_positive(field) : fallback;
}

float read_factor(const Json& field, double fallback) {
  return static_cast<float>(read_positive(field, fallback));
}

double read_non_negative(const Json& field, double fallback) {
  if (field.number_or(fallback) < 0) field.refuse("needs to be 0 or more");
  return field.number_or(fallback) == 0 ? 0 : read_positive(field, fallback);
}

double read_dropout(const Json& field) {
  const double rate = field.number();
  if (rate < 0 || static_cast<float>(rate) >= 1) field.refuse("needs to be from 0 to below 1");
  return rate;
}

std::vector<int64_t> read_token_list(const Json& field, int64_t vocabulary) {
  if (!field.present()) return {};
  return field.is_array() ? field.integers(0, vocabulary - 1) : std::vector{field.integer(0, vocabulary - 1)};
}

Json either(const Json& first, const Json& second) {
  if (!second.present()) return first;
  if (first.present() && first != second)
    second.refuse(absl::StrCat("but ", first.field(), " is ", absl::StripAsciiWhitespace(first.dump())));
  return second;
}

void require_default(const Json& field, std::string_view supported) {
  if (field.present() && field != Json::parse(supported, "a default"))
    field.refuse("but Weft supports only " + std::string(supported));
}

void require_version(const Json& field, int known) {
  if (field.integer() != known) field.refuse(absl::StrCat("but this Weft reads only version ", known));
}

Json with_defaults(const Json& json, std::string_view defaults) {
  const std::vector<std::string> given = json.keys();
  const Json others = Json::parse(defaults, "the defaults");
  Json filled = json;
  for (const std::string& key : others.keys()) {
    if (std::ranges::count(given, key) == 0) filled = filled.with(key, others[key].dump());
  }
  return filled;
}

void read_common_fields(const Json& json, ModelConfig& config) {
  config.vocabulary = read_size(json["vocab_size"]);
  config.hidden = json["hidden_size"].integer(1, kMaxNormWidth);
  config.layers = json["num_hidden_layers"].integer(1, ModelConfig::kMaxLayers);
  config.tied_head = json["tie_word_embeddings"].flag_or(false);
  config.norm_epsilon = read_positive(json["rms_norm_eps"], 1e-6);
  config.initial_deviation = read_positive(json["initializer_range"], 0.02);
  config.balance_weight = read_non_negative(json["router_aux_loss_coef"], 0);
  config.max_positions = read_size(json["max_position_embeddings"], 2048);
  read_heads(json, config);
  read_special_tokens(json, config);
  if (json["hidden_act"] != Json::parse(R"("swish")", "a default"))
    require_default(json["hidden_act"], R"("silu")");
  if (config.purpose == Purpose::training) {
    require_default(json["attention_dropout"], "0");
    require_default(json["router_jitter_noise"], "0");
  }
  require_default(json["is_causal"], "true");
}

}  // namespace weft::nn
