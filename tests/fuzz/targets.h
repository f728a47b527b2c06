// The file readers, as libFuzzer and the property test drive them.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace weft::test {

struct FuzzTarget {
  /// Sound inputs, to start from.
  std::vector<std::string> seeds;
  /// Reads an input and uses the result. The one right way to fail is a UserError.
  std::function<void(const std::string&)> read;
};

std::map<std::string, FuzzTarget> fuzz_targets();

}  // namespace weft::test
