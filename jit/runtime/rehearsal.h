#pragma once

#include <functional>
#include <vector>

namespace weft::jit {

/// Compiles on all cores the kernels that `works` launch. Each runs until it needs a new kernel, where an
/// exception ends it, and starts over when that is compiled. Errors are dropped: the real run meets them
/// again.
void rehearse(std::vector<std::function<void()>> works);

/// Whether this thread is in one of those calls.
bool is_rehearsing();

}  // namespace weft::jit
