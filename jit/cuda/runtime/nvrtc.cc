#include "weft/jit/cuda/runtime/nvrtc.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/jit/cache/disk_cache.h"
#include "weft/jit/cache/kernel_file.h"
#include "weft/jit/cuda/runtime/libraries.h"

namespace weft::jit::cuda {
namespace {

using Handle = struct ProgramTag*;

constexpr std::string_view kSerialized = "instructions are serialized";

thread_local int nvrtc_waivers = 0;

void check_nvrtc(int result, const std::string& what) {
  if (result != 0)
    throw BackendError(
        absl::StrCat(what, ": ", nvrtc_library().find<const char*(int)>("nvrtcGetErrorString")(result)));
}

template <class... Arguments>
void call(const std::string& function, Arguments... arguments) {
  check_nvrtc(nvrtc_library().find<int(Arguments...)>(function.c_str())(arguments...), function);
}

std::pair<int, int> nvrtc_version() {
  int major = 0;
  int minor = 0;
  call("nvrtcVersion", &major, &minor);
  if (major < 12) {
    throw DeviceError(
        absl::StrCat(nvrtc_library().status().path, " is NVRTC ", major, ", and 12 or newer is needed"));
  }
  return {major, minor};
}

std::string read_output(Handle program, const std::string& what) {
  size_t size = 0;
  call("nvrtcGet" + what + "Size", program, &size);
  std::string text(size, '\0');
  call("nvrtcGet" + what, program, text.data());
  return text;
}

/// The log, which ends in a zero byte, and then the output: "CUBIN" or "PTX".
std::string run_nvrtc(const Program& program, std::vector<const char*> options, const char* output) {
  // NVRTC would change the whole process's stack limit and put it back, which races between threads.
  options.push_back("--modify-stack-limit=false");
  // What comes from its own cache lacks the assembler's report, so spills would go unseen.
  if (nvrtc_version() >= std::pair(12, 9)) options.push_back("--no-cache");

  const SharedLibrary& nvrtc = nvrtc_library();
  const char* const* const no_headers = nullptr;
  Handle handle = nullptr;
  call("nvrtcCreateProgram", &handle, program.source.c_str(), (program.entry + ".cu").c_str(), 0, no_headers,
       no_headers);
  const std::unique_ptr<Handle, int (*)(Handle*)> owner(&handle,
                                                        nvrtc.find<int(Handle*)>("nvrtcDestroyProgram"));
  const int result = nvrtc.find<int(Handle, int, const char* const*)>("nvrtcCompileProgram")(
      handle, static_cast<int>(options.size()), options.data());
  std::string log = read_output(handle, "ProgramLog");
  log.resize(std::min(log.size(), log.find('\0')));
  check_nvrtc(result,
              absl::StrCat(log, "NVRTC could not compile ", program.entry, " with ", options.front()));
  return log + '\0' + read_output(handle, output);
}

Cubin load_or_compile(const Program& program, const std::vector<const char*>& options) {
  const auto [major, minor] = nvrtc_version();
  const std::string key =
      absl::StrCat("NVRTC ", major, ".", minor, " ", absl::StrJoin(options, " "), "\n", program.source);
  return Cubin::from_bytes(load_or_build(key, [&] { return run_nvrtc(program, options, "CUBIN"); }));
}

/// The cache does not keep it.
std::string ptx_of(const Program& program, const std::vector<const char*>& options) {
  const std::string both = run_nvrtc(program, options, "PTX");
  return &both[both.find('\0') + 1];
}

/// The first number that stands just before `words` in the log, or 0.
int number_before(const std::string& log, const char* words) {
  for (size_t end = log.find(words, 1); end != std::string::npos; end = log.find(words, end + 1)) {
    const size_t begin = log.rfind(' ', end - 1) + 1;
    if (int number = 0; absl::SimpleAtoi(log.substr(begin, end - begin), &number)) return number;
  }
  return 0;
}

}  // namespace

int Cubin::registers() const { return number_before(log, " registers"); }
int Cubin::spilled_bytes() const { return number_before(log, " bytes spill stores"); }
bool Cubin::serializes_wgmma() const { return log.find(kSerialized) != std::string::npos; }

Cubin Cubin::from_bytes(const std::string& bytes) {
  const size_t end = bytes.find('\0');
  return {bytes.substr(end + 1), bytes.substr(0, end)};
}

NvrtcNotRequired::NvrtcNotRequired() { ++nvrtc_waivers; }
NvrtcNotRequired::~NvrtcNotRequired() { --nvrtc_waivers; }

void require_nvrtc(int capability) {
  if (nvrtc_waivers > 0) return;
  const auto [major, minor] = nvrtc_version();
  int count = 0;
  call("nvrtcGetNumSupportedArchs", &count);
  std::vector<int> known(count);
  call("nvrtcGetSupportedArchs", known.data());
  // NVRTC 12.0 lists sm_90, but lacks instructions that the kernels use there, such as st.async.
  const bool lacks_instructions = capability == 90 && major == 12 && minor == 0;
  if (std::ranges::count(known, capability) == 0 || lacks_instructions) {
    throw DeviceError(absl::StrCat(nvrtc_library().status().path, " is NVRTC ", major, ".", minor,
                                   ", which cannot compile for sm_", capability,
                                   "; scripts/run fetches a newer one, or WEFT_NVRTC_LIBRARY can name it"));
  }
}

KernelResources resources_of(const Program& program, const Cubin& cubin) {
  return {program.threads, cubin.registers(), cubin.spilled_bytes(), program.shared_bytes};
}

std::vector<Remark> remarks_of(const Program& program, const Cubin& cubin) {
  std::vector<Remark> remarks = program.remarks;
  if (cubin.spilled_bytes() > 0) {
    Remark& spill = remarks.emplace_back(program.suspects.spill);
    spill.reason = absl::StrCat(cubin.spilled_bytes(), " bytes do not fit in ", cubin.registers(),
                                " registers; ", spill.reason);
  }
  if (cubin.serializes_wgmma()) {
    const size_t begin = cubin.log.find(kSerialized) + kSerialized.size();
    const size_t end = std::min(cubin.log.find(" in the function", begin), cubin.log.find('\n', begin));
    remarks.emplace_back(program.suspects.serialization).reason =
        "the assembler waits after each wgmma from here on" + cubin.log.substr(begin, end - begin);
  }
  return remarks;
}

Cubin compile_program(const Program& program, const Target& target, const Dump& dump) {
  dump.write(target.architecture + ".cu", program.source);
  if (const auto imported = imported_binary(target.architecture, program.source))
    return Cubin::from_bytes(*imported);
  if (const LibraryStatus& nvrtc = nvrtc_library().status(); nvrtc.path.empty()) {
    throw DeviceError(
        absl::StrCat("cannot compile ", program.entry, " for ", target.architecture,
                     ": no imported file has it, and there is no usable NVRTC: ", nvrtc.problem));
  }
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
