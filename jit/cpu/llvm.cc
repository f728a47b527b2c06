#include "weft/jit/cpu/llvm.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Object.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/jit/cache/disk_cache.h"
#include "weft/jit/runtime/environment.h"

namespace weft::jit::cpu {
namespace {

/// Loops arrive vectorised, unrolled and fused, so they need only tidying. A standard pipeline would
/// take several times as long.
constexpr const char* kPasses =
    "verify,function(mem2reg,early-cse,simplifycfg,loop-mssa(licm),early-cse,adce)";

template <class T>
std::unique_ptr<T, void (*)(T*)> owned(T* object, void (*dispose)(T*)) {
  return {object, dispose};
}

std::string take_message(char* message) { return owned(message, LLVMDisposeMessage).get(); }

void check(LLVMErrorRef error) {
  if (error == nullptr) return;
  throw BackendError(
      absl::StrCat("LLVM: ", owned(LLVMGetErrorMessage(error), LLVMDisposeErrorMessage).get()));
}

void initialize() {
  static const bool failed = LLVMInitializeNativeTarget() != 0 || LLVMInitializeNativeAsmPrinter() != 0;
  if (failed) throw BackendError("LLVM: this build cannot generate code for the host");
}

auto target_machine(const Target& target) {
  const std::string triple = take_message(LLVMGetDefaultTargetTriple());
  LLVMTargetRef architecture = nullptr;
  char* message = nullptr;
  if (LLVMGetTargetFromTriple(triple.c_str(), &architecture, &message) != 0) {
    throw BackendError("LLVM: " + take_message(message));
  }
  return owned(
      LLVMCreateTargetMachine(architecture, triple.c_str(), target.processor.c_str(), target.features.c_str(),
                              LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall),
      LLVMDisposeTargetMachine);
}

/// `assembly` ends in a zero byte, as LLVM's parser needs.
std::string compile_object(const std::string& assembly, const Target& target) {
  const auto context = owned(LLVMContextCreate(), LLVMContextDispose);
  LLVMMemoryBufferRef source =
      LLVMCreateMemoryBufferWithMemoryRange(assembly.c_str(), assembly.size(), "kernel", 1);
  LLVMModuleRef module = nullptr;  // The context owns it.
  char* message = nullptr;
  if (LLVMParseIRInContext(context.get(), source, &module, &message) != 0) {
    throw InternalError("the CPU back end wrote invalid code: " + take_message(message));
  }
  const auto machine = target_machine(target);
  LLVMSetTarget(module, take_message(LLVMGetTargetMachineTriple(machine.get())).c_str());
  LLVMSetModuleDataLayout(module,
                          owned(LLVMCreateTargetDataLayout(machine.get()), LLVMDisposeTargetData).get());
  const auto options = owned(LLVMCreatePassBuilderOptions(), LLVMDisposePassBuilderOptions);
  check(LLVMRunPasses(module, kPasses, machine.get(), options.get()));

  LLVMMemoryBufferRef buffer = nullptr;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine.get(), module, LLVMObjectFile, &message, &buffer) != 0) {
    throw BackendError("LLVM: " + take_message(message));
  }
  const auto object = owned(buffer, LLVMDisposeMemoryBuffer);
  return {LLVMGetBufferStart(object.get()), LLVMGetBufferSize(object.get())};
}

std::string llvm_version() {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned patch = 0;
  LLVMGetVersion(&major, &minor, &patch);
  return absl::StrCat(major, ".", minor, ".", patch);
}

/// Tells Linux's `perf` the names of an object's functions, through the file that it looks for.
void write_perf_map(const std::string& object, const std::string& entry, uint64_t entry_address) {
  const auto buffer = owned(LLVMCreateMemoryBufferWithMemoryRange(object.data(), object.size(), "", 0),
                            LLVMDisposeMemoryBuffer);
  char* message = nullptr;
  const auto binary = owned(LLVMCreateBinary(buffer.get(), nullptr, &message), LLVMDisposeBinary);
  if (binary == nullptr) throw BackendError("LLVM: " + take_message(message));
  std::map<std::string, std::pair<uint64_t, uint64_t>> spans;
  const auto symbol = owned(LLVMObjectFileCopySymbolIterator(binary.get()), LLVMDisposeSymbolIterator);
  for (; LLVMObjectFileIsSymbolIteratorAtEnd(binary.get(), symbol.get()) == 0;
       LLVMMoveToNextSymbol(symbol.get())) {
    spans[LLVMGetSymbolName(symbol.get())] = {LLVMGetSymbolAddress(symbol.get()),
                                              LLVMGetSymbolSize(symbol.get())};
  }
  std::ofstream map(absl::StrCat("/tmp/perf-", getpid(), ".map"), std::ios::app);
  const uint64_t base = entry_address - spans.at(entry).first;
  for (const auto& [name, span] : spans) {
    if (span.second == 0) continue;
    map << std::hex << base + span.first << " " << span.second << " " << entry
        << (name == entry ? "" : "." + name) << "\n";
  }
}

class Loader {
 public:
  Loader() { check(LLVMOrcCreateLLJIT(&jit_, nullptr)); }

  void* load(const std::string& object, const std::string& entry) {
    const std::scoped_lock lock(mutex_);
    void*& function = functions_[entry];
    if (function != nullptr) return function;
    check(LLVMOrcLLJITAddObjectFile(
        jit_, LLVMOrcLLJITGetMainJITDylib(jit_),
        LLVMCreateMemoryBufferWithMemoryRangeCopy(object.data(), object.size(), entry.c_str())));
    LLVMOrcExecutorAddress address = 0;
    check(LLVMOrcLLJITLookup(jit_, &address, entry.c_str()));
    if (!environment("WEFT_PERF_MAP").empty()) write_perf_map(object, entry, address);
    function = reinterpret_cast<void*>(address);
    return function;
  }

 private:
  LLVMOrcLLJITRef jit_ = nullptr;
  std::mutex mutex_;
  std::map<std::string, void*> functions_;
};

}  // namespace

Target host_target() {
  Target target{take_message(LLVMGetHostCPUName()), take_message(LLVMGetHostCPUFeatures())};
  const auto has = [&](const char* feature) {
    return absl::StrContains(target.features + ",", absl::StrCat("+", feature, ","));
  };
  if (has("avx")) target.vector_bytes = 32;
  if (has("avx512f")) target.vector_bytes = 64;
  if (has("avx512f") || has("neon")) target.vector_registers = 32;
  return target;
}

void* compile_and_load(const std::string& assembly, const std::string& entry, const Target& target,
                       const Dump& dump) {
  initialize();
  dump.write("ll", assembly);
  const std::string key = absl::StrCat("LLVM ", llvm_version(), " ", kPasses, " ", target.processor, " ",
                                       target.features, "\n", assembly);
  // Never destroyed: a static destructor may still launch a kernel.
  static Loader& loader = *new Loader;
  const std::string object = load_or_build(key, [&] { return compile_object(assembly, target); });
  dump.write("o", object);
  return loader.load(object, entry);
}

}  // namespace weft::jit::cpu
