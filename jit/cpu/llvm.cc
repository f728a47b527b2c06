#include "weft/jit/cpu/llvm.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/jit/cache/disk_cache.h"
#include "weft/jit/cpu/llvm_api.h"
#include "weft/jit/runtime/environment.h"

namespace weft::jit::cpu {
namespace {

using llvm::api;

/// Loops arrive vectorised, unrolled and fused, so they need only tidying. A standard pipeline would
/// take several times as long.
constexpr const char* kPasses =
    "verify,function(mem2reg,early-cse,simplifycfg,loop-mssa(licm),early-cse,adce)";

template <class T>
std::unique_ptr<T, void (*)(T*)> owned(T* object, const llvm::Entry<void(T*)>& dispose) {
  return {object, dispose};
}

std::string take_message(char* message) { return owned(message, api().dispose_message).get(); }

void check(llvm::Failure error) {
  if (error == nullptr) return;
  throw BackendError(
      absl::StrCat("LLVM: ", owned(api().failure_message(error), api().dispose_failure_message).get()));
}

auto target_machine(const Target& target) {
  const std::string triple = take_message(api().host_triple());
  llvm::Architecture architecture = nullptr;
  char* message = nullptr;
  if (api().find_architecture(triple.c_str(), &architecture, &message) != 0) {
    throw BackendError("LLVM: " + take_message(message));
  }
  return owned(
      api().create_machine(architecture, triple.c_str(), target.processor.c_str(), target.features.c_str(),
                           llvm::kDefaultOptimization, llvm::kPositionIndependent, llvm::kSmallCodeModel),
      api().dispose_machine);
}

/// `assembly` ends in a zero byte, as LLVM's parser needs.
std::string compile_object(const std::string& assembly, const Target& target) {
  const auto context = owned(api().create_context(), api().dispose_context);
  llvm::Buffer source = api().view_buffer(assembly.c_str(), assembly.size(), "kernel", 1);
  llvm::Module module = nullptr;  // The context owns it.
  char* message = nullptr;
  if (api().parse(context.get(), source, &module, &message) != 0) {
    throw InternalError("the CPU back end wrote invalid code: " + take_message(message));
  }
  const auto machine = target_machine(target);
  api().set_triple(module, take_message(api().machine_triple(machine.get())).c_str());
  api().set_data_layout(module,
                        owned(api().create_data_layout(machine.get()), api().dispose_data_layout).get());
  const auto options = owned(api().create_pass_options(), api().dispose_pass_options);
  check(api().run_passes(module, kPasses, machine.get(), options.get()));

  llvm::Buffer buffer = nullptr;
  if (api().emit(machine.get(), module, llvm::kObjectFile, &message, &buffer) != 0) {
    throw BackendError("LLVM: " + take_message(message));
  }
  const auto object = owned(buffer, api().dispose_buffer);
  return {api().buffer_start(object.get()), api().buffer_size(object.get())};
}

/// Tells Linux's `perf` the names of an object's functions, through the file that it looks for.
void write_perf_map(const std::string& object, const std::string& entry, uint64_t entry_address) {
  const auto buffer = owned(api().view_buffer(object.data(), object.size(), "", 0), api().dispose_buffer);
  char* message = nullptr;
  const auto binary = owned(api().create_binary(buffer.get(), nullptr, &message), api().dispose_binary);
  if (binary == nullptr) throw BackendError("LLVM: " + take_message(message));
  std::map<std::string, std::pair<uint64_t, uint64_t>> spans;
  const auto symbol = owned(api().first_symbol(binary.get()), api().dispose_symbol);
  for (; api().is_past_last_symbol(binary.get(), symbol.get()) == 0; api().next_symbol(symbol.get())) {
    spans[api().symbol_name(symbol.get())] = {api().symbol_address(symbol.get()),
                                              api().symbol_size(symbol.get())};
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
  Loader() { check(api().create_jit(&jit_, nullptr)); }

  void* load(const std::string& object, const std::string& entry) {
    const std::scoped_lock lock(mutex_);
    void*& function = functions_[entry];
    if (function != nullptr) return function;
    check(api().add_object(jit_, api().main_dylib(jit_),
                           api().copy_buffer(object.data(), object.size(), entry.c_str())));
    uint64_t address = 0;
    check(api().look_up(jit_, &address, entry.c_str()));
    if (!environment("WEFT_PERF_MAP").empty()) write_perf_map(object, entry, address);
    function = reinterpret_cast<void*>(address);
    return function;
  }

 private:
  llvm::Jit jit_ = nullptr;
  std::mutex mutex_;
  std::map<std::string, void*> functions_;
};

}  // namespace

Target host_target() {
  // Tensors on the host need no LLVM.
  if (llvm::status().version.empty()) return {.processor = "no LLVM"};
  Target target{take_message(api().host_processor()), take_message(api().host_features())};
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
  api();  // Without LLVM, this is where a kernel fails.
  dump.write("ll", assembly);
  const std::string key = absl::StrCat("LLVM ", llvm::status().version, " ", kPasses, " ", target.processor,
                                       " ", target.features, "\n", assembly);
  // Never destroyed: a static destructor may still launch a kernel.
  static Loader& loader = *new Loader;
  const std::string object = load_or_build(key, [&] { return compile_object(assembly, target); });
  dump.write("o", object);
  return loader.load(object, entry);
}

}  // namespace weft::jit::cpu
