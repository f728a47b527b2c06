#include <memory>
#include <utility>

#include "weft/jit/interpreter/interpreter.h"
#include "weft/jit/runtime/host_runtime.h"

namespace weft::jit {
namespace {

class InterpretedKernel final : public Executable {
 public:
  explicit InterpretedKernel(ir::Kernel kernel) : kernel_(std::move(kernel)) {}

  void launch(std::span<const Argument> arguments, int64_t /*bound*/, Queue& /*queue*/) const override {
    interpret(kernel_, arguments);
  }

 private:
  ir::Kernel kernel_;
};

class InterpreterRuntime final : public HostRuntime {
 public:
  InterpreterRuntime()
      : HostRuntime(
            {.kind = DeviceKind::interpreter, .id = "interpreter", .name = "Interpreter", .target = "ir"}) {}

  std::unique_ptr<Executable> compile(const ir::Kernel& kernel) override {
    return std::make_unique<InterpretedKernel>(kernel);
  }
};

}  // namespace

Runtime& interpreter_runtime() {
  // Never destroyed: static tensors may outlive it otherwise.
  static Runtime& runtime = *new InterpreterRuntime;
  return runtime;
}

}  // namespace weft::jit
