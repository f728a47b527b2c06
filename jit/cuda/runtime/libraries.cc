#include "weft/jit/cuda/runtime/libraries.h"

#include <absl/strings/str_cat.h>
#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <functional>
#include <string>

#include "weft/jit/runtime/environment.h"

namespace weft::jit::cuda {
namespace {

/// CUDA toolkits, and Weft's own data folder.
std::vector<std::string> folders() {
  std::vector<std::string> found;
  if (const std::string home = environment("CUDA_HOME"); !home.empty()) found.push_back(home + "/lib64");
  found.emplace_back("/usr/local/cuda/lib64");
  const std::string data = environment("XDG_DATA_HOME");
  found.push_back((data.empty() ? environment("HOME") + "/.local/share" : data) + "/weft/cuda/lib");
  return found;
}

constexpr const char* kRemedy = "a GPU needs CUDA 12 or newer";

int nvrtc_version_of(void* handle) {
  int major = 0;
  int minor = 0;
  if (auto* version = reinterpret_cast<int (*)(int*, int*)>(dlsym(handle, "nvrtcVersion")))
    version(&major, &minor);
  return 1000 * major + minor;
}

/// NVRTC opens its built-in functions by bare name, which fails in a folder that the loader does not search.
void open_builtins_beside(const SharedLibrary& nvrtc) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(
           std::filesystem::path(nvrtc.status().path).parent_path(), ignored)) {
    if (entry.path().filename().string().starts_with("libnvrtc-builtins.so."))
      dlopen(entry.path().c_str(), RTLD_LAZY);
  }
}

LibraryStatus with_version(const SharedLibrary& library, const std::function<std::string()>& version) {
  LibraryStatus status = library.status();
  try {
    if (!status.path.empty()) status.version = version();
  } catch (const DeviceError& error) {
    status.problem = error.what();
  }
  return status;
}

}  // namespace

int driver_version() {
  int version = 0;
  driver_library().find<int(int*)>("cuDriverGetVersion")(&version);
  return version;
}

const SharedLibrary& driver_library() {
  static const SharedLibrary library(
      {"CUDA driver", "WEFT_CUDA_LIBRARY", {"libcuda.so.1"}, folders(), kRemedy});
  return library;
}

const SharedLibrary& nvrtc_library() {
  static const SharedLibrary library = [] {
    // A driver refuses code from a newer major version.
    std::vector<std::string> files{"libnvrtc.so.13", "libnvrtc.so.12"};
    if (!driver_library().status().path.empty() && driver_version() / 1000 == 12) files.erase(files.begin());
    SharedLibrary nvrtc({"NVRTC", "WEFT_NVRTC_LIBRARY", files, folders(), kRemedy, nvrtc_version_of});
    open_builtins_beside(nvrtc);
    return nvrtc;
  }();
  return library;
}

const SharedLibrary& nccl_library() {
  static const SharedLibrary library(
      {"NCCL", "WEFT_NCCL_LIBRARY", {"libnccl.so.2"}, folders(), "several GPUs need NCCL 2"});
  return library;
}

std::vector<LibraryStatus> cuda_libraries() {
  const auto cuda_version = [] {
    return absl::StrCat(driver_version() / 1000, ".", driver_version() % 1000 / 10);
  };
  const auto nvrtc_version = [] {
    int major = 0;
    int minor = 0;
    nvrtc_library().find<int(int*, int*)>("nvrtcVersion")(&major, &minor);
    return absl::StrCat(major, ".", minor);
  };
  const auto nccl_version = [] {
    int version = 0;
    nccl_library().find<int(int*)>("ncclGetVersion")(&version);
    return absl::StrCat(version / 10000, ".", version / 100 % 100, ".", version % 100);
  };
  return {with_version(driver_library(), cuda_version), with_version(nvrtc_library(), nvrtc_version),
          with_version(nccl_library(), nccl_version)};
}

}  // namespace weft::jit::cuda
