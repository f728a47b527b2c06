// Opens a library at run time, so that one binary works with and without it.
#pragma once

#include <string>
#include <vector>

namespace weft::jit {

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
  struct Search {
    std::string name;
    std::string variable;
    std::vector<std::string> files;
    /// Where to look after the loader's path.
    std::vector<std::string> folders;
    /// What an error says about getting a library that serves.
    std::string remedy;
    /// The version of an opened library, as a number that grows.
    int (*version_of)(void* handle) = nullptr;
  };

  /// Opens the file that the environment variable names. Otherwise it takes the first file that it finds, or
  /// with `version_of` the newest.
  explicit SharedLibrary(const Search& search);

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
  std::string remedy_;
};

}  // namespace weft::jit
