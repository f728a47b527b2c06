#include "weft/jit/cpu/cpu_runtime.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/jit/cpu/arena.h"
#include "weft/jit/cpu/codegen.h"
#include "weft/jit/cpu/llvm.h"
#include "weft/jit/passes/optimize.h"
#include "weft/jit/passes/widen_dots.h"
#include "weft/jit/runtime/host_memory.h"

namespace weft::jit {
namespace cpu {
namespace {

/// What a launching thread lends to the kernel. It only grows, so launches soon allocate nothing.
class Scratch {
 public:
  std::vector<int64_t> words;

  void reserve(int workers, size_t bytes_each) {
    if (workers <= workers_ && bytes_each <= bytes_each_) return;
    workers = std::max(workers, workers_);
    bytes_each = std::max(bytes_each, bytes_each_);
    // Pages that a kernel never touches cost nothing.
    void* block = allocate_on_host(workers * bytes_each);
    if (block == nullptr) {
      throw OutOfMemoryError(absl::StrCat("cpu: no room for a kernel's tiles, ", bytes_each,
                                          " bytes on each of ", workers, " threads"));
    }
    memory_.reset(static_cast<std::byte*>(block));
    workers_ = workers;
    bytes_each_ = bytes_each;
  }

  [[nodiscard]] std::byte* memory(int worker) const { return memory_.get() + worker * bytes_each_; }

 private:
  std::unique_ptr<std::byte, void (*)(void*)> memory_{nullptr, std::free};
  int workers_ = 0;
  size_t bytes_each_ = Arena::kAlignment;
};

class CpuKernel final : public Executable {
 public:
  CpuKernel(const ir::Kernel& kernel, const Program& program, const Target& target, ThreadPool& pool)
      : parameters_(kernel.parameters),
        entry_(
            reinterpret_cast<Entry>(compile_and_load(program.assembly, program.entry, target, Dump(kernel)))),
        program_(program),
        pool_(pool) {}

  [[nodiscard]] KernelResources resources() const override {
    return {.shared_bytes = program_.arena_bytes + program_.cache_bytes};
  }
  [[nodiscard]] std::vector<Remark> remarks() const override { return program_.remarks; }
  [[nodiscard]] Code code() const override { return {program_.assembly}; }

  void launch(std::span<const Argument> arguments, int64_t bound, Queue& /*queue*/) const override {
    thread_local Scratch scratch;
    scratch.reserve(pool_.size(), program_.arena_bytes + program_.cache_bytes);
    std::vector<int64_t>& words = scratch.words;
    words.clear();
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Argument& argument = arguments[i];
      const bool is_scalar = parameters_[i].kind == ir::Parameter::Kind::scalar;
      words.push_back(is_scalar ? argument.scalar : reinterpret_cast<intptr_t>(argument.data));
      words.insert(words.end(), argument.sizes.begin(), argument.sizes.end());
      words.insert(words.end(), argument.strides.begin(), argument.strides.end());
    }
    pool_.run(Launch(*this, scratch), bound);
  }

 private:
  class Launch final : public ThreadPool::Task {
   public:
    Launch(const CpuKernel& kernel, const Scratch& scratch) : kernel_(kernel), scratch_(scratch) {}

    void run(ThreadPool::Worker& worker) const noexcept override {
      std::byte* arena = scratch_.memory(worker.number());
      kernel_.entry_(scratch_.words.data(), arena, arena + kernel_.program_.arena_bytes,
                     ThreadPool::Worker::next, &worker);
    }

   private:
    const CpuKernel& kernel_;
    const Scratch& scratch_;
  };

  std::vector<ir::Parameter> parameters_;
  Entry entry_;
  Program program_;
  ThreadPool& pool_;
};

std::string processor_name() {
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    if (absl::StartsWith(line, "model name")) {
      return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
    }
  }
  return "CPU";
}

}  // namespace

CpuRuntime::CpuRuntime(const Target& target, int threads)
    : HostRuntime({.kind = DeviceKind::cpu,
                   .id = "cpu",
                   .name = processor_name(),
                   .target = target.processor,
                   .processors = threads,
                   .vector_bytes = target.vector_bytes}),
      target_(target),
      pool_(threads) {}

std::unique_ptr<Executable> CpuRuntime::compile(const ir::Kernel& kernel) {
  // The micro-kernel converts floats of any width as it packs them.
  const auto is_float_dot = [](const ir::Kernel& of, const ir::Op& dot) {
    return of.type(dot.result()).dtype == f32;
  };
  return std::make_unique<CpuKernel>(
      kernel, generate(widen_dots(optimize(kernel), f32, is_float_dot), target_), target_, pool_);
}

void CpuRuntime::set_threads(int count) {
  if (count < 1 || count > kMaxThreads)
    throw ValueError(
        absl::StrCat("set_cpu_threads: got ", count, ", needs a number from 1 to ", kMaxThreads));
  pool_.resize(count);
  set_processors(count);
}

}  // namespace cpu

Runtime& cpu_runtime() {
  // Never destroyed: static tensors may outlive it otherwise.
  static Runtime& runtime = *new cpu::CpuRuntime(cpu::host_target(), cpu::default_thread_count());
  return runtime;
}

}  // namespace weft::jit

void weft::set_cpu_threads(int count) {
  static_cast<jit::cpu::CpuRuntime&>(jit::cpu_runtime()).set_threads(count);
}
