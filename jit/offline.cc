#include "weft/jit/offline.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <memory>

#include "weft/jit/cache/disk_cache.h"
#include "weft/jit/cache/kernel_file.h"
#include "weft/jit/cuda/runtime/nvrtc.h"
#include "weft/jit/runtime/kernel_table.h"
#include "weft/jit/runtime/meta_device.h"
#include "weft/jit/tune/result_text.h"

namespace weft {
namespace {

class OfflineKernel final : public jit::Executable {
 public:
  OfflineKernel(const ir::Kernel& kernel, const jit::cuda::Target& target)
      : program_(generate(kernel, target)), cubin_(compile_program(program_, target, jit::Dump(kernel))) {}

  void launch(std::span<const jit::Argument> /*arguments*/, int64_t /*bound*/,
              jit::Queue& /*queue*/) const override {}
  [[nodiscard]] KernelResources resources() const override { return resources_of(program_, cubin_); }
  [[nodiscard]] std::vector<Remark> remarks() const override { return remarks_of(program_, cubin_); }
  [[nodiscard]] jit::Code code() const override { return {program_.source, cubin_.to_bytes()}; }

 private:
  jit::cuda::Program program_;
  jit::cuda::Cubin cubin_;
};

void need_gpu(const char* function, Device device) {
  if (!device.is_cuda())
    throw DeviceError(absl::StrCat(function, ": the device is ", device.info().id, ", needs to be a GPU"));
}

jit::KernelFile read_own_release(std::string_view bytes, const std::string& origin) {
  jit::KernelFile file = jit::KernelFile::parse(bytes, origin);
  if (file.release != jit::release()) {
    throw ValueError(absl::StrCat(origin, ": it was compiled by Weft ", file.release, ", and this is Weft ",
                                  jit::release(), "; export it again"));
  }
  return file;
}

void adopt(Device gpu, const jit::KernelFile& file, const std::string& origin) {
  if (file.target != gpu.info().target) {
    throw ValueError(absl::StrCat(origin, ": it was compiled for ", file.target, ", and ", gpu.info().name,
                                  " needs ", gpu.info().target));
  }
  tune::import_results(file.tuning, origin);
  jit::import_binaries(file);
}

}  // namespace

Device offline_device(const OfflineGpu& gpu) {
  const auto target = jit::cuda::Target::named(gpu.target);
  if (gpu.processors < 1)
    throw ValueError(absl::StrCat("offline_device: got ", gpu.processors, " processors, needs at least 1"));
  return jit::compiling_device(
      {.kind = DeviceKind::cuda,
       .id = target.architecture,
       .name = gpu.name,
       .target = target.architecture,
       .processors = gpu.processors,
       .cuda_generation = target.features.wgmma ? 90 : 80},
      [target](const ir::Kernel& kernel) { return std::make_unique<OfflineKernel>(kernel, target); });
}

std::string export_kernels(Device gpu) {
  need_gpu("export_kernels", gpu);
  const std::string& target = gpu.info().target;
  std::vector<tune::Result> results = tune::results();
  std::erase_if(results, [&](const tune::Result& result) {
    return !absl::StrContains(result.device, absl::StrCat("(", target, ","));
  });
  jit::KernelFile file{jit::release(), target, tune::to_text(results)};
  for (const jit::CompiledKernel* kernel : jit::kernels_of(gpu.runtime())) {
    const jit::Code code = kernel->executable->code();
    file.binaries[jit::digest(code.source)] = code.binary;
  }
  return file.to_bytes();
}

void import_kernels(Device gpu, std::string_view file, const std::string& origin) {
  need_gpu("import_kernels", gpu);
  adopt(gpu, read_own_release(file, origin), origin);
}

Device cuda_with_kernels(std::string_view file, int ordinal, const std::string& origin) {
  const jit::KernelFile kernels = read_own_release(file, origin);
  const jit::cuda::NvrtcNotRequired scope;
  const Device gpu = Device::cuda(ordinal);
  adopt(gpu, kernels, origin);
  return gpu;
}

}  // namespace weft
