#include "weft/jit/runtime/shared_library.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/jit/runtime/environment.h"

namespace weft::jit {
namespace {

void* open_best(const SharedLibrary::Search& search) {
  // The empty folder stands for the loader's own search.
  std::vector<std::filesystem::path> folders{""};
  folders.insert(folders.end(), search.folders.begin(), search.folders.end());
  void* best = nullptr;
  for (const std::filesystem::path& folder : folders) {
    for (const std::string& file : search.files) {
      void* found = dlopen((folder / file).c_str(), RTLD_LAZY);
      if (found == nullptr) continue;
      if (search.version_of == nullptr) return found;
      if (best == nullptr || search.version_of(found) > search.version_of(best)) std::swap(best, found);
      if (found != nullptr) dlclose(found);
    }
  }
  return best;
}

}  // namespace

SharedLibrary::SharedLibrary(const Search& search)
    : status_{.name = search.name, .variable = search.variable}, remedy_(search.remedy) {
  if (const std::string chosen = environment(status_.variable.c_str()); !chosen.empty()) {
    handle_ = dlopen(chosen.c_str(), RTLD_LAZY);
    if (handle_ == nullptr) status_.problem = absl::StrCat(status_.variable, " names ", dlerror());
  } else {
    handle_ = open_best(search);
    if (handle_ == nullptr) status_.problem = absl::StrCat("found no ", absl::StrJoin(search.files, " or "));
  }
  const link_map* loaded = nullptr;
  if (handle_ != nullptr && dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) == 0)
    status_.path = loaded->l_name;
}

void* SharedLibrary::address_of(const char* symbol) const {
  void* address = handle_ == nullptr ? nullptr : dlsym(handle_, symbol);
  if (address != nullptr) return address;
  const std::string problem =
      handle_ == nullptr ? status_.problem : absl::StrCat(status_.path, " lacks ", symbol);
  throw DeviceError(absl::StrCat("no usable ", status_.name, ": ", problem, " (", remedy_, "; ",
                                 status_.variable, " can name the file)"));
}

}  // namespace weft::jit
