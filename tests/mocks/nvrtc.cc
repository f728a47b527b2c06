// An NVRTC 12 that compiles everything to nothing. Its minor version is the name of its folder. It knows
// sm_80 and sm_90, and from 12.99 also sm_990, which no real one does.
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <string>

namespace {

int minor_version() {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(minor_version), &self);
  return std::stoi(std::filesystem::canonical(self.dli_fname).parent_path().filename());
}

int architecture_count() { return minor_version() >= 99 ? 3 : 2; }

}  // namespace

extern "C" {

int nvrtcVersion(int* major, int* minor) {
  *major = 12;
  *minor = minor_version();
  return 0;
}
int nvrtcGetNumSupportedArchs(int* count) {
  *count = architecture_count();
  return 0;
}
int nvrtcGetSupportedArchs(int* architectures) {
  std::copy_n(std::array{80, 90, 990}.begin(), architecture_count(), architectures);
  return 0;
}

// The sizes stay 0, as the caller has set them.
int nvrtcCreateProgram() { return 0; }
int nvrtcCompileProgram() { return 0; }
int nvrtcGetProgramLogSize() { return 0; }
int nvrtcGetProgramLog() { return 0; }
int nvrtcGetCUBINSize() { return 0; }
int nvrtcGetCUBIN() { return 0; }
int nvrtcDestroyProgram() { return 0; }
}
