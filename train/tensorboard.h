#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace weft::train {

/// The bytes that start an event file. TensorBoard drops what earlier files of its folder hold from
/// `first_step` on, so a resumed run shows as one line.
std::string event_file_header(int64_t first_step, double seconds_since_1970);

/// The bytes to append for one step's numbers, each under its tag.
std::string scalar_event(int64_t step, double seconds_since_1970,
                         const std::vector<std::pair<std::string, double>>& scalars);

}  // namespace weft::train
