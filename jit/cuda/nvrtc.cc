#include "weft/jit/cuda/nvrtc.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "weft/jit/cache/disk_cache.h"
#include "weft/jit/cuda/libraries.h"

namespace weft::jit::cuda {
namespace {

using Handle = struct ProgramTag*;

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  nvrtc_library().find<int(int*, int*)>("nvrtcVersion")(&major, &minor);
  if (major < 12) {
    throw DeviceError(
        absl::StrCat(nvrtc_library().status().path, " is NVRTC ", major, ", and 12 or newer is needed"));
  }
  return absl::StrCat(major, ".", minor);
}

std::string read_output(Handle program, const std::string& what) {
  size_t size = 0;
  nvrtc_library().find<int(Handle, size_t*)>(("nvrtcGet" + what + "Size").c_str())(program, &size);
  std::string text(size, '\0');
  nvrtc_library().find<int(Handle, char*)>(("nvrtcGet" + what).c_str())(program, text.data());
  return text;
}

/// The log, which ends in a zero byte, and then the output: "CUBIN" or "PTX".
std::string run_nvrtc(const Program& program, const std::vector<const char*>& options, const char* output) {
  const SharedLibrary& nvrtc = nvrtc_library();
  Handle handle = nullptr;
  int result = nvrtc.find<int(Handle*, const char*, const char*, int, const char**, const char**)>(
      "nvrtcCreateProgram")(&handle, program.source.c_str(), (program.entry + ".cu").c_str(), 0, nullptr,
                            nullptr);
  const std::unique_ptr<Handle, int (*)(Handle*)> owner(&handle,
                                                        nvrtc.find<int(Handle*)>("nvrtcDestroyProgram"));
  if (result == 0) {
    result = nvrtc.find<int(Handle, int, const char* const*)>("nvrtcCompileProgram")(
        handle, static_cast<int>(options.size()), options.data());
  }
  std::string log = read_output(handle, "ProgramLog");
  log.resize(std::min(log.size(), log.find('\0')));
  if (result != 0) {
    throw BackendError(absl::StrCat("NVRTC could not compile ", program.entry, " with ", options.front(),
                                    ": ", nvrtc.find<const char*(int)>("nvrtcGetErrorString")(result), "\n",
                                    log));
  }
  return log + '\0' + read_output(handle, output);
}

Cubin load_or_compile(const Program& program, const std::vector<const char*>& options) {
  const std::string key =
      absl::StrCat("nvrtc ", nvrtc_version(), " ", absl::StrJoin(options, " "), "\n", program.source);
  const std::string both = load_or_build(key, [&] { return run_nvrtc(program, options, "CUBIN"); });
  const size_t end = both.find('\0');
  return {both.substr(end + 1), both.substr(0, end)};
}

/// The cache does not keep it.
std::string ptx_of(const Program& program, const std::vector<const char*>& options) {
  const std::string both = run_nvrtc(program, options, "PTX");
  return &both[both.find('\0') + 1];
}

/// The number that stands just before `words` in the log, or 0.
int number_before(const std::string& log, const char* words) {
  const size_t end = log.find(words);
  return end == std::string::npos ? 0 : std::stoi(log.substr(log.rfind(' ', end - 1)));
}

}  // namespace

int Cubin::registers() const { return number_before(log, " registers"); }
int Cubin::spilled_bytes() const { return number_before(log, " bytes spill stores"); }
bool Cubin::serializes_products() const {
  return log.find("instructions are serialized") != std::string::npos;
}

void require_nvrtc() { nvrtc_version(); }

KernelResources resources_of(const Program& program, const Cubin& cubin) {
  return {program.threads, cubin.registers(), cubin.spilled_bytes(), program.shared_bytes};
}

Cubin compile_program(const Program& program, const Target& target, const Dump& dump) {
  dump.write(target.architecture + ".cu", program.source);
  const std::string architecture = "--gpu-architecture=" + target.architecture;
  std::vector<const char*> options{architecture.c_str(), "--std=c++17", "--ptxas-options=-v",
                                   "--disable-warnings"};
  Cubin cubin = load_or_compile(program, options);
  if (cubin.spilled_bytes() > 0) {
    // Left to itself, the assembler will spill a little to fit one more block on a multiprocessor.
    options.push_back("-DALL_REGISTERS");
    cubin = load_or_compile(program, options);
  }
  if (dump.wanted()) {
    dump.write(target.architecture + ".ptx", ptx_of(program, options));
    dump.write(target.architecture + ".cubin", cubin.image);
    dump.write(target.architecture + ".log", to_string(resources_of(program, cubin)) + "\n" + cubin.log);
  }
  return cubin;
}

}  // namespace weft::jit::cuda
