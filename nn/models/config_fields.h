// What the readers of config.json share. Each refuses a value with the file, the field and the value.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "weft/nn/models/config.h"

namespace weft::nn {

/// The norms' kernels hold a row in one tile.
constexpr int64_t kMaxNormWidth = int64_t{1} << 20;

/// A size, from 1 to `ModelConfig::kMaxSize`.
int64_t read_size(const Json& field);
int64_t read_size(const Json& field, int64_t fallback);
/// A number that is above 0, and finite as an f32.
double read_positive(const Json& field);
double read_positive(const Json& field, double fallback);
float read_factor(const Json& field, double fallback = 1);
/// Such a number, or 0.
double read_non_negative(const Json& field, double fallback);
/// From 0 to below 1.
double read_dropout(const Json& field);

/// None, one id, or a list of them.
std::vector<int64_t> read_token_list(const Json& field, int64_t vocabulary);

/// Whichever spelling of a field is present. Two that disagree are an error.
Json either(const Json& first, const Json& second);

/// Refuses a field that is present with any other value than the JSON text `supported` spells.
void require_default(const Json& field, std::string_view supported);

/// Refuses any other version of a format than `known`.
void require_version(const Json& field, int known);

/// `json`, with those members of the JSON text `defaults` that it lacks. A null member stays null.
Json with_defaults(const Json& json, std::string_view defaults);

/// The fields that all families name alike: all of `ModelConfig` but the experts, the feed-forward
/// widths, `adaptation`, `architecture` and `source`.
void read_common_fields(const Json& json, ModelConfig& config);

}  // namespace weft::nn
