#include "weft/jit/cpu/llvm_api.h"

#include <absl/strings/str_cat.h>

#include "weft/dsl/error.h"

namespace weft::jit::cpu::llvm {
namespace {

#ifdef __aarch64__
constexpr const char* kHostBackEnd = "AArch64";
#else
constexpr const char* kHostBackEnd = "X86";
#endif

}  // namespace

const SharedLibrary& library() {
  static const SharedLibrary opened({.name = "LLVM",
                                     .variable = "WEFT_LLVM_LIBRARY",
                                     .files = {"libLLVM.so.19.1"},
                                     .folders = {WEFT_LLVM_ROOT "/lib", WEFT_LLVM_ROOT "/lib64"},
                                     .remedy = "kernels for the CPU need LLVM 19, which is the package "
                                               "libllvm19 in Debian, Ubuntu and conda-forge"});
  return opened;
}

const Api& api() {
  static const Api instance = [] {
    const Api opened;
    for (const char* part : {"TargetInfo", "Target", "TargetMC", "AsmPrinter"})
      library().find<void()>(absl::StrCat("LLVMInitialize", kHostBackEnd, part).c_str())();
    return opened;
  }();
  return instance;
}

LibraryStatus status() {
  LibraryStatus found = library().status();
  if (found.path.empty()) return found;
  unsigned major = 0;
  unsigned minor = 0;
  unsigned patch = 0;
  try {
    api().version(&major, &minor, &patch);
    found.version = absl::StrCat(major, ".", minor, ".", patch);
  } catch (const DeviceError& error) {
    found.problem = error.what();
  }
  return found;
}

}  // namespace weft::jit::cpu::llvm
