// Offers host functions to PyTorch as operators. A file for `weft_torch.load` includes this, and defines
// `weft_define_operators`.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "weft/jit/launch.h"  // IWYU pragma: export

namespace weft::python {

// What `Operators` is made of, and no part of the interface.
namespace detail {

/// One argument of a call. None is an absent tensor.
using Value = std::variant<Tensor, std::optional<Tensor>, std::vector<Tensor>, bool, std::vector<bool>,
                           int64_t, Shape, double, std::string>;

/// The alternative of `Value` that holds a parameter of type P.
template <class P>
using Held = std::conditional_t<std::floating_point<P>, double,
                                std::conditional_t<std::integral<P> && !std::same_as<P, bool>, int64_t, P>>;

inline std::vector<Tensor> list_results(const Tensor& result) { return {result}; }

template <size_t kCount>
std::vector<Tensor> list_results(const std::array<Tensor, kCount>& results) {
  return {results.begin(), results.end()};
}

struct Operator {
  template <class Result, class... Parameters>
  Operator(std::string name, std::function<Result(Parameters...)> function)
      : name(std::move(name)),
        parameters{Value(std::in_place_type<Held<std::remove_cvref_t<Parameters>>>)...},
        results(list_results(Result()).size()),
        run([function](std::span<const Value> arguments) {
          return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
            return list_results(
                function(std::get<Held<std::remove_cvref_t<Parameters>>>(arguments[kIndex])...));
          }(std::index_sequence_for<Parameters...>());
        }) {}

  std::string name;
  /// A value of each parameter's type.
  std::vector<Value> parameters;
  size_t results;
  std::function<std::vector<Tensor>(std::span<const Value>)> run;
};

}  // namespace detail

class Operators {
 public:
  /// `function` takes any of `Tensor`, `std::optional<Tensor>`, `std::vector<Tensor>`, `bool`, integers,
  /// `Shape`, floats and `std::string`, with at least one tensor. It leaves its arguments as they are, and
  /// returns a `Tensor` or a `std::array` of them.
  template <class Function>
  void add(std::string name, Function function) {
    all_.emplace_back(std::move(name), std::function(function));
  }

  /// With a gradient. `backward` takes the gradient of the first result and then the arguments of `forward`.
  /// It returns a gradient, or an absent tensor, for each of those that is a `Tensor` or an optional one.
  template <class Forward, class Backward>
  void add(const std::string& name, Forward forward, Backward backward) {
    add(name, forward);
    add(name + "_backward", backward);
  }

  /// For Weft's own use.
  [[nodiscard]] const std::vector<detail::Operator>& all() const { return all_; }

 private:
  std::vector<detail::Operator> all_;
};

}  // namespace weft::python

extern "C" void weft_define_operators(weft::python::Operators& operators);
