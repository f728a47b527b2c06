#pragma once

#include <cstdint>

#include "weft/nn/io/json.h"
#include "weft/nn/layers/rope.h"

namespace weft::nn {

/// A field of the rotation, wherever config.json has it: transformers 5 writes all into `rope_parameters`,
/// and transformers 4 some at the top and some into `rope_scaling`.
Json rope_field(const Json& json, const char* name);

/// The object that says how the rotation is scaled. It may be absent.
Json rope_section(const Json& json);

/// YaRN's factor on the cosines and sines, for a scaling by `factor`.
double yarn_growth(double factor, double rate);

/// The base of the frequencies, which is above 1.
double read_theta(const Json& field);

/// The rotation of `channels` channels by `theta`, scaled as the object `scaling` says: not at all if it is
/// absent, else by linear, llama3 or yarn scaling. `max_positions` stands in for an original length.
RopeConfig read_rope(const Json& scaling, int64_t channels, double theta, int64_t max_positions);

}  // namespace weft::nn
