#pragma once

#include <cstdlib>
#include <optional>
#include <string>

#include "weft/jit/tune/results.h"
#include "weft/tests/support/files.h"

namespace weft::test {

/// Sets an environment variable, or unsets it for null, and puts back what it was.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    set(value);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { set(old_ ? old_->c_str() : nullptr); }

 private:
  void set(const char* value) const { value != nullptr ? setenv(name_, value, 1) : unsetenv(name_); }

  const char* name_;
  std::optional<std::string> old_;
};

/// A cache folder of the test's own, and no tuning results during it or after it.
struct EmptyCache {
  EmptyCache() { tune::clear_cache(); }
  EmptyCache(const EmptyCache&) = delete;
  EmptyCache& operator=(const EmptyCache&) = delete;
  ~EmptyCache() { tune::clear_cache(); }

  TemporaryFolder folder;
  ScopedVariable variable{"WEFT_CACHE_DIR", folder.path().c_str()};
};

}  // namespace weft::test
