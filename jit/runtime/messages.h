#pragma once

#include <memory>
#include <vector>

#include "weft/jit/runtime/runtime.h"

namespace weft::jit {

/// For a kernel that prints or checks: gives each launch a log, waits for it, and reports what the log holds.
std::unique_ptr<Executable> with_log(std::unique_ptr<Executable> kernel, std::vector<ir::Message> messages,
                                     Runtime& runtime);

}  // namespace weft::jit
