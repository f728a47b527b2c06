// The state of a template while it is rendered.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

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
    --run.depth;
    return result;
  }

 private:
  std::function<Result(Scope&)> body_;
};

}  // namespace weft::train::jinja
