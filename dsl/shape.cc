#include "weft/dsl/shape.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

namespace weft {

std::string to_string(const Shape& shape) { return absl::StrCat("[", absl::StrJoin(shape, ", "), "]"); }

}  // namespace weft
