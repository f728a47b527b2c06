#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "weft/nn/parameter.h"

namespace weft::nn {

class Module;
struct Adaptation;
struct ParallelHooks;

/// Calls a function on parameters, with dotted names such as "blocks.0.attention.qkv".
class Visitor {
 public:
  using Function = std::function<void(const std::string& name, Parameter& parameter)>;
  using ModuleFunction = std::function<void(const std::string& name, Module& module)>;

  /// `on_module`, if there is one, is called on each inner module before its members.
  explicit Visitor(Function on_parameter, ModuleFunction on_module = {})
      : on_parameter_(std::move(on_parameter)), on_module_(std::move(on_module)) {}

  void operator()(const std::string& name, Parameter& parameter) const {
    on_parameter_(prefix_ + name, parameter);
  }
  void operator()(const std::string& name, Module& module) const;

 private:
  Function on_parameter_;
  ModuleFunction on_module_;
  std::string prefix_;
};

/// Something that holds parameters. A copy is tied to the original.
class Module {
 public:
  virtual ~Module() = default;

  /// Hands each parameter and each inner module to `visit`, always in one order.
  virtual void members(const Visitor& visit) = 0;

  /// Weft's own layers override these two, for themselves and not for their inner modules. The first adds
  /// adapters and quantizes experts, and the second says how to communicate once the parameters are divided.
  virtual void apply_adaptation(const Adaptation& /*adaptation*/) {}
  virtual void set_parallel_hooks(const ParallelHooks& /*hooks*/) {}

  /// Visits each parameter under each of its names, and so a tied one more than once.
  void for_each_parameter(const Visitor::Function& function) { members(Visitor(std::cref(function))); }

  /// Visits the modules inside this one, at any depth.
  void for_each_module(const Visitor::ModuleFunction& function);

  /// Tied parameters come once.
  [[nodiscard]] std::vector<Parameter> trainable_parameters();

  /// Replaces each parameter by what `convert` gives for it. That is called once for each (id, trainable),
  /// with the first of its names, so tied parameters stay tied and frozen aliases stay apart.
  void map_parameters(const std::function<Parameter(const std::string& name, const Parameter&)>& convert);
};

}  // namespace weft::nn
