#include "weft/nn/models/rope_config.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>
#include <string>

#include "weft/nn/models/config_fields.h"
#include "weft/ops/rope/rope.h"

namespace weft::nn {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// Every scaling divides some frequencies by a factor, keeps some, and blends those between. This gives the
/// divided one's share, from a pair's number and its frequency.
using Share = std::function<double(double pair, double frequency)>;

double ramp(double x, double from, double to) { return std::clamp((x - from) / (to - from), 0.0, 1.0); }

/// Llama 3.1 blends by how often a pair turns within the original length.
Share llama3_share(const Json& scaling, double length) {
  const double few = read_positive(scaling["low_freq_factor"]);
  const double many = read_positive(scaling["high_freq_factor"]);
  if (many <= few) scaling["high_freq_factor"].refuse("needs to be above low_freq_factor");
  return [=](double /*pair*/, double frequency) { return ramp(length * frequency / kTurn, many, few); };
}

/// YaRN (Peng et al., 2023) blends by the pair's number, between those that turn beta_fast and beta_slow
/// times.
Share yarn_share(const Json& scaling, double length, double channels, double theta) {
  const auto pair_that_turns = [&](double times) {
    return channels / 2 * std::log(length / (times * kTurn)) / std::log(theta);
  };
  const bool whole = scaling["truncate"].flag_or(true);
  const double fast = pair_that_turns(read_positive(scaling["beta_fast"], 32));
  const double slow = pair_that_turns(read_positive(scaling["beta_slow"], 1));
  const double first = std::max(whole ? std::floor(fast) : fast, 0.0);
  const double last = std::min(whole ? std::ceil(slow) : slow, channels - 1);
  return [=](double pair, double /*frequency*/) {
    return ramp(pair, first, last == first ? last + 0.001 : last);
  };
}

double yarn_magnitude(const Json& scaling, double factor) {
  const auto growth = [&](double rate) { return yarn_growth(factor, rate); };
  const double own = read_non_negative(scaling["mscale"], 0);
  const double all = read_non_negative(scaling["mscale_all_dim"], 0);
  return read_positive(scaling["attention_factor"],
                       own != 0 && all != 0 ? growth(own) / growth(all) : growth(1));
}

}  // namespace

Json rope_field(const Json& json, const char* name) {
  return either(either(json[name], json["rope_parameters"][name]), json["rope_scaling"][name]);
}

Json rope_section(const Json& json) {
  // As in transformers, `rope_scaling` wins: model cards tell users to add it to whatever is there.
  const bool is_older = json["rope_scaling"].present() && !json["rope_scaling"].keys().empty();
  return json[is_older ? "rope_scaling" : "rope_parameters"];
}

double yarn_growth(double factor, double rate) { return 1 + 0.1 * rate * std::log(std::max(factor, 1.0)); }

double read_theta(const Json& field) {
  if (field.number() <= 1) field.refuse("needs to be above 1");
  return read_positive(field);
}

RopeConfig read_rope(const Json& scaling, int64_t channels, double theta, int64_t max_positions) {
  RopeConfig rope{ops::rope_frequencies(channels, theta)};
  const Json type = either(scaling["type"], scaling["rope_type"]);
  const std::string name = type.present() ? type.string() : "default";
  if (name == "default") {
    if (!type.present()) require_default(scaling["factor"], "1");
    return rope;
  }
  if (name != "linear" && name != "llama3" && name != "yarn")
    type.refuse("but Weft supports only default, linear, llama3 and yarn");

  const double factor = read_positive(scaling["factor"]);
  const auto length =
      static_cast<double>(read_size(scaling["original_max_position_embeddings"], max_positions));
  Share share = [](double /*pair*/, double /*frequency*/) { return 1.0; };
  if (name == "llama3") share = llama3_share(scaling, length);
  if (name == "yarn") {
    share = yarn_share(scaling, length, static_cast<double>(channels), theta);
    rope.magnitude = static_cast<float>(yarn_magnitude(scaling, factor));
  }
  for (double pair = 0; float& frequency : rope.frequencies)
    frequency = static_cast<float>(frequency * std::lerp(1.0, 1 / factor, share(pair++, frequency)));
  return rope;
}

}  // namespace weft::nn
