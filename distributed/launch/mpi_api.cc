#include "weft/distributed/launch/mpi_api.h"

#include <dlfcn.h>

#include <filesystem>

#include "weft/jit/runtime/environment.h"

namespace weft::distributed {

std::string Mpi::library_file() {
  if (std::string chosen = jit::environment("WEFT_MPI_LIBRARY"); !chosen.empty()) return chosen;
  const std::filesystem::path file =
      std::filesystem::path(jit::environment("OMPI_LIBDIR_LOC")) / "libmpi.so.40";
  std::error_code ignored;
  return std::filesystem::exists(file, ignored) ? file : file.filename();
}

void* Mpi::find(const char* symbol) {
  static void* const library = [] {
    // Open MPI's plug-ins look for its symbols among the global ones.
    void* opened = dlopen(library_file().c_str(), RTLD_NOW | RTLD_GLOBAL);
    if (opened == nullptr) {
      throw DeviceError(
          absl::StrCat("they need Open MPI 4 or 5: ", dlerror(), " (WEFT_MPI_LIBRARY can name the file)"));
    }
    return opened;
  }();
  // A program that links MPI itself has its own copies of the predefined objects.
  void* address = dlsym(RTLD_DEFAULT, symbol);
  if (address == nullptr) address = dlsym(library, symbol);
  if (address == nullptr)
    throw DeviceError(absl::StrCat("the MPI library lacks ", symbol, ", so it is not Open MPI"));
  return address;
}

}  // namespace weft::distributed
