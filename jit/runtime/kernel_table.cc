#include "weft/jit/runtime/kernel_table.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "weft/dsl/printer.h"
#include "weft/dsl/trace.h"
#include "weft/jit/runtime/launch_log.h"
#include "weft/jit/runtime/messages.h"
#include "weft/jit/runtime/meta_device.h"

namespace weft::jit {
namespace {

struct Specialization {
  std::unique_ptr<KernelKey> key;
  const Runtime* runtime;
  std::vector<ir::Parameter> parameters;
  DType index_type;
  const CompiledKernel* kernel;
};

struct Program {
  std::mutex compiling;
  std::unique_ptr<CompiledKernel> kernel;
};

class KernelTable {
 public:
  const CompiledKernel* find(const KernelKey& key, const Runtime& runtime,
                             std::span<const ir::Parameter> parameters, DType index_type) {
    const std::shared_lock lock(mutex_);
    const auto known = by_function_.find(key.identity());
    if (known == by_function_.end()) return nullptr;
    for (const Specialization& entry : known->second) {
      if (entry.runtime == &runtime && entry.index_type == index_type &&
          std::ranges::equal(entry.parameters, parameters) && key.equals(*entry.key)) {
        return entry.kernel;
      }
    }
    return nullptr;
  }

  void remember(Specialization entry) {
    const std::scoped_lock lock(mutex_);
    by_function_[entry.key->identity()].push_back(std::move(entry));
  }

  const CompiledKernel& compile(const ir::Kernel& kernel, Runtime& runtime) {
    Program& program = program_for(runtime, ir::to_string(kernel));
    const std::scoped_lock lock(program.compiling);
    if (program.kernel == nullptr) {
      CompiledKernel compiled{kernel.name, LaunchBound(kernel), runtime.compile(kernel),
                              !kernel.messages.empty()};
      if (compiled.has_messages && !is_meta(Device(runtime)))
        compiled.executable = with_log(std::move(compiled.executable), kernel.messages, runtime);
      const std::scoped_lock listing(mutex_);
      program.kernel = std::make_unique<CompiledKernel>(std::move(compiled));
    }
    return *program.kernel;
  }

  bool has(const ir::Kernel& kernel, const Runtime& runtime) {
    const std::shared_lock lock(mutex_);
    const auto found = by_ir_.find({&runtime, ir::to_string(kernel)});
    return found != by_ir_.end() && found->second.kernel != nullptr;
  }

  std::vector<const CompiledKernel*> list(const Runtime& runtime) {
    const std::shared_lock lock(mutex_);
    std::vector<const CompiledKernel*> kernels;
    for (const auto& [key, program] : by_ir_) {
      if (key.first == &runtime && program.kernel != nullptr) kernels.push_back(program.kernel.get());
    }
    return kernels;
  }

 private:
  Program& program_for(const Runtime& runtime, std::string text) {
    const std::scoped_lock lock(mutex_);
    return by_ir_[{&runtime, std::move(text)}];
  }

  std::shared_mutex mutex_;
  std::unordered_map<const void*, std::vector<Specialization>> by_function_;
  std::map<std::pair<const Runtime*, std::string>, Program> by_ir_;
};

KernelTable& table() {
  // Never destroyed: drivers may shut down before static destructors run.
  static KernelTable& instance = *new KernelTable;
  return instance;
}

}  // namespace

void CompiledKernel::launch_and_log(std::span<const Argument> arguments, int64_t bound_value, Device device,
                                    Queue& queue, const std::string& shapes) const {
  const auto launch = [&] { executable->launch(arguments, bound_value, queue); };
  if (is_meta(device)) return launch();
  // Asking for the kernel's resources waits for its code, which must not count as its time.
  LaunchLog::record({info(), executable.get(), shapes, &device.runtime(), &queue, queue.time(launch)});
}

const CompiledKernel& find_or_compile(const ir::Kernel& traced, Runtime& runtime) {
  return table().compile(traced, runtime);
}

std::vector<const CompiledKernel*> kernels_of(const Runtime& runtime) { return table().list(runtime); }

const CompiledKernel& find_or_compile(const KernelKey& key, Runtime& runtime,
                                      std::span<const ir::Parameter> parameters, DType index_type,
                                      OnMiss on_miss) {
  if (const CompiledKernel* found = table().find(key, runtime, parameters, index_type)) return *found;

  std::vector<ir::Parameter> signature(parameters.begin(), parameters.end());
  ir::Kernel traced = dsl::trace(signature, index_type, [&] { key.trace(); });
  if (on_miss == OnMiss::stop && !table().has(traced, runtime))
    throw MissingKernel{std::move(traced), &runtime};
  const CompiledKernel& kernel = table().compile(traced, runtime);
  // A key with a NaN would never be found again.
  if (key.identity() != nullptr && key.equals(key))
    table().remember({key.clone(), &runtime, std::move(signature), index_type, &kernel});
  return kernel;
}

}  // namespace weft::jit
