// Opens NVIDIA's libraries at run time, so that one binary works with and without them.
#pragma once

#include <string>
#include <vector>

#include "weft/dsl/error.h"

namespace weft::jit::cuda {

/// A library that Weft opens at run time.
struct LibraryStatus {
  std::string name;
  /// The environment variable that names another file to open.
  std::string variable;
  /// Empty if it was not found; `problem` then says why.
  std::string path;
  std::string version;
  std::string problem;
};

class SharedLibrary {
 public:
  /// The version of an opened library, as a number that grows.
  using VersionOf = int (*)(void* handle);

  /// Opens the file that the environment variable names. Otherwise it looks for `files` on the loader's path,
  /// in CUDA toolkits and in Weft's own data folder, and takes the first, or with `version_of` the newest.
  SharedLibrary(std::string name, std::string variable, const std::vector<std::string>& files,
                VersionOf version_of = nullptr);

  [[nodiscard]] const LibraryStatus& status() const { return status_; }

  /// Throws a DeviceError that says how to get the library, if it or the symbol is missing.
  template <class Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(address_of(symbol));
  }

 private:
  [[nodiscard]] void* address_of(const char* symbol) const;

  void* handle_ = nullptr;
  LibraryStatus status_;
};

const SharedLibrary& driver_library();
const SharedLibrary& nvrtc_library();
const SharedLibrary& nccl_library();

/// Those three, with their versions.
std::vector<LibraryStatus> cuda_libraries();

}  // namespace weft::jit::cuda
