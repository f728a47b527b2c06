// What `route` can take. Readers of configs refuse more by the field's name.
#pragma once

#include <cstdint>

namespace weft::ops {

constexpr int64_t kMaxRoutedExperts = 1024;
constexpr int64_t kMaxExpertGroups = 128;

}  // namespace weft::ops
