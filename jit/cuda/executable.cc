#include "weft/jit/cuda/executable.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "weft/jit/cuda/generate.h"
#include "weft/jit/cuda/nvrtc.h"
#include "weft/jit/cuda/queue.h"
#include "weft/jit/runtime/call.h"

namespace weft::jit::cuda {
namespace {

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(const ir::Kernel& kernel, const Target& target, Context context, int multiprocessors)
      : parameters_(kernel.parameters), program_(generate(kernel, target)) {
    const Cubin cubin = compile_program(program_, target);
    program_.source = {};
    Module module = nullptr;
    driver().set_context(context);
    driver().load_module(&module, cubin.image.data());
    driver().find_function(&function_, module, program_.entry.c_str());
    driver().set_function_attribute(function_, kMaxDynamicSharedMemory, program_.shared_bytes);
    int resident = 0;
    driver().resident_blocks(&resident, function_, program_.threads, program_.shared_bytes);
    resident_blocks_ = std::max(resident, 1) * multiprocessors;
  }

  void launch(std::span<const Argument> arguments, int64_t bound, Queue& queue) const override {
    const int64_t blocks = program_.persistent ? std::min(bound, resident_blocks_) : bound;
    if (blocks > std::numeric_limits<int32_t>::max()) {
      throw ResourceError(absl::StrCat(program_.entry, ": ", blocks, " instances need a persistent schedule"));
    }
    StreamHandle stream = static_cast<CudaQueue&>(queue).enter();

    std::array<std::array<int64_t, 1 + 2 * Tensor::kMaxRank>, Call::kMaxArguments> words;
    thread_local std::vector<TensorMap> maps;
    thread_local std::vector<void*> pointers;
    maps.resize(program_.tensor_maps.size());
    pointers.clear();
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Argument& argument = arguments[i];
      const bool scalar = parameters_[i].kind == ir::Parameter::Kind::scalar;
      words[i][0] = scalar ? argument.scalar : reinterpret_cast<int64_t>(argument.data);
      std::ranges::copy(argument.strides, std::ranges::copy(argument.sizes, &words[i][1]).out);
      pointers.push_back(words[i].data());
    }
    for (size_t i = 0; i < maps.size(); ++i) {
      const TensorMapPlan& plan = program_.tensor_maps[i];
      plan.encode(arguments[plan.parameter], maps[i]);
      pointers.push_back(&maps[i]);
    }
    driver().launch(function_, static_cast<unsigned>(blocks), 1, 1, program_.threads, 1, 1, program_.shared_bytes, stream,
                    pointers.data(), nullptr);
  }

 private:
  std::vector<ir::Parameter> parameters_;
  Program program_;
  Function function_ = nullptr;
  int64_t resident_blocks_ = 0;
};

}  // namespace

std::unique_ptr<Executable> load_executable(const ir::Kernel& kernel, const Target& target, Context context, int multiprocessors) {
  return std::make_unique<CudaExecutable>(kernel, target, context, multiprocessors);
}

}  // namespace weft::jit::cuda
