// The state of a template while it is rendered.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <type_traits>

#include "weft/dsl/error.h"
#include "weft/train/text/jinja/builtins.h"
#include "weft/train/text/jinja/template.h"

namespace weft::train::jinja {

struct Scope;

struct Run {
  Output* output = nullptr;
  Scope* globals = nullptr;
  std::map<std::string, std::function<Value(const Arguments&)>> macros;
  /// Of the tag that is being run.
  int line = 0;
  int depth = 0;
  int64_t steps = 0;
  /// The bytes that expressions may still give. One step can copy or search a long text, so a limit on steps
  /// alone would not bound the time.
  int64_t bytes_left = 0;

  void count_bytes(const Value& value) {
    // Most uses of a list or a mapping take one part, so what its parts hold counts for little.
    auto bytes = static_cast<int64_t>(value.is(Value::Kind::string) ? value.weight() : value.weight() / 1024);
    if (value.is(Value::Kind::list)) bytes += std::ssize(value.list());
    bytes_left -= bytes;
    if (bytes_left < 0) throw ValueError("the template handles far more text than it was given");
  }
};

struct Scope {
  Run* run;
  const Scope* outer = nullptr;
  Dict variables;
};

/// A parsed part of a template. Each run of one is counted, so that no template goes on for ever.
template <class Result>
class Code {
 public:
  static constexpr int kMaxDepth = 1000;
  static constexpr int64_t kMaxSteps = 20'000'000;

  Code() = default;
  explicit Code(std::function<Result(Scope&)> body) : body_(std::move(body)) {}

  explicit operator bool() const { return body_ != nullptr; }

  Result operator()(Scope& scope) const {
    Run& run = *scope.run;
    if (++run.depth > kMaxDepth) throw ValueError("the template recurses too deeply");
    if (++run.steps > kMaxSteps) throw ValueError("the template takes too many steps");
    Result result = body_(scope);
    if constexpr (std::is_same_v<Result, Value>) run.count_bytes(result);
    --run.depth;
    return result;
  }

 private:
  std::function<Result(Scope&)> body_;
};

}  // namespace weft::train::jinja
