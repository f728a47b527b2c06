#include "weft/jit/cuda/runtime/driver.h"

#include <absl/strings/str_cat.h>

namespace weft::jit::cuda {
namespace {

std::string describe(Result result) {
  const char* text = nullptr;
  driver_library().find<Result(Result, const char**)>("cuGetErrorString")(result, &text);
  return absl::StrCat(text == nullptr ? "unknown error" : text, " (CUDA error ", result, ")");
}

}  // namespace

void check(Result result, const char* call) {
  if (result == kOutOfMemory) throw OutOfMemoryError(absl::StrCat("out of GPU memory in ", call));
  if (result != 0) throw BackendError(absl::StrCat(call, ": ", describe(result)));
}

const Driver& driver() {
  static const Driver instance = [] {
    const Driver opened;
    if (const Result result = opened.init.unchecked(0); result != 0) {
      throw DeviceError("the CUDA driver did not start: " + describe(result));
    }
    return opened;
  }();
  return instance;
}

}  // namespace weft::jit::cuda
