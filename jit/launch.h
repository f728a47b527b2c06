// Runs kernels: include this to write an operator.
#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>

#include "weft/dsl/kernel.h"  // IWYU pragma: export
#include "weft/jit/runtime/call.h"
#include "weft/jit/runtime/tensor.h"  // IWYU pragma: export

namespace weft {

// What `launch` is made of, and no part of the interface.
namespace jit {

/// How a kernel's parameter of type P takes its argument. By default it is a compile-time constant.
template <class P>
struct Binding {
  static_assert(std::equality_comparable<P>,
                "a kernel's constant needs operator==, to key its compiled code");
  using Constant = P;
  static Constant bind(Call& call, P value) {
    call.skip();
    return value;
  }
  static P trace(const Constant& constant) { return constant; }
};

// Every other binding adds an argument to the call, and keeps its number.

template <bool kReads, bool kWrites>
struct Binding<dsl::BasicView<kReads, kWrites>> {
  using Constant = int;
  static int bind(Call& call, const Tensor& tensor) { return call.add_view(tensor, kReads, kWrites); }
  static auto trace(int parameter) { return dsl::BasicView<kReads, kWrites>(parameter); }
};

template <bool kReads, bool kWrites>
struct Binding<std::optional<dsl::BasicView<kReads, kWrites>>> {
  using Constant = int;
  static int bind(Call& call, const Tensor& tensor) {
    if (tensor.defined()) return call.add_view(tensor, kReads, kWrites);
    call.skip();
    return -1;
  }
  static std::optional<dsl::BasicView<kReads, kWrites>> trace(int parameter) {
    if (parameter < 0) return std::nullopt;
    return dsl::BasicView<kReads, kWrites>(parameter);
  }
};

template <bool kReads, bool kWrites>
struct Binding<dsl::List<dsl::BasicView<kReads, kWrites>>> {
  using Constant = int;
  static int bind(Call& call, std::span<const Tensor> list) { return call.add_list(list, kReads, kWrites); }
  static auto trace(int parameter) { return dsl::List<dsl::BasicView<kReads, kWrites>>(parameter); }
};

template <class AnyView>
struct Binding<std::optional<dsl::List<AnyView>>> {
  using Constant = int;
  static int bind(Call& call, std::span<const Tensor> list) {
    if (!list.empty()) return Binding<dsl::List<AnyView>>::bind(call, list);
    call.skip();
    return -1;
  }
  static std::optional<dsl::List<AnyView>> trace(int parameter) {
    if (parameter < 0) return std::nullopt;
    return dsl::List<AnyView>(parameter);
  }
};

template <>
struct Binding<dsl::Scalar> {
  using Constant = int;
  static int bind(Call& call, const dsl::Operand& number) { return call.add_scalar(number); }
  static dsl::Scalar trace(int parameter) { return Call::scalar(parameter); }
};

template <class Function, class... Bindings>
struct Launcher {
  /// Whether the function's identity says all about what it traces.
  static constexpr bool kStateless = std::is_pointer_v<Function> || std::is_empty_v<Function>;

  struct Key final : KernelKey {
    Function function;
    std::tuple<typename Bindings::Constant...> constants;

    Key(const Function& function, decltype(constants) constants)
        : function(function), constants(std::move(constants)) {}

    void trace() const override {
      std::apply([&](const auto&... constant) { function(Bindings::trace(constant)...); }, constants);
    }
    [[nodiscard]] bool equals(const KernelKey& other) const override {
      return constants == static_cast<const Key&>(other).constants;
    }
    [[nodiscard]] std::unique_ptr<KernelKey> clone() const override { return std::make_unique<Key>(*this); }
    [[nodiscard]] const void* identity() const override {
      static char of_this_type = 0;
      if constexpr (std::is_pointer_v<Function>) return reinterpret_cast<const void*>(function);
      return kStateless ? &of_this_type : nullptr;
    }
  };

  template <class... Arguments>
  static void launch(const Function& function, const Arguments&... arguments) {
    static_assert(sizeof...(Arguments) == sizeof...(Bindings),
                  "launch needs one argument for each parameter");
    Call call;
    // Braces fix the order, in which the arguments are numbered.
    call.run(Key(function, std::tuple<typename Bindings::Constant...>{Bindings::bind(call, arguments)...}));
  }
};

template <class Function, class... Parameters>
Launcher<Function, Binding<std::remove_cvref_t<Parameters>>...> launcher_for(
    std::function<void(Parameters...)>);

}  // namespace jit

/// Runs `kernel` on the device that holds its tensors, on that device's current stream.
///
/// | parameter                  | argument                                                        |
/// |----------------------------|-----------------------------------------------------------------|
/// | `In`, `Out`, `InOut`       | a Tensor                                                        |
/// | `List` of those            | a vector or span of contiguous Tensors, at least one            |
/// | `std::optional` of any     | a Tensor that may be absent, or a list that may be empty        |
/// | `Scalar`                   | a number, passed at run time as bool, f32 or the index type     |
/// | anything else              | a compile-time constant with `operator==`                       |
///
/// The kernel is traced and compiled once for each set of constants, dtypes, ranks and alignments. A
/// callable with captures is traced at every launch, and compiled once for each IR that it gives.
/// A written tensor may overlap no other argument. Errors count the arguments from 0.
template <class Function, class... Arguments>
void launch(Function kernel, const Arguments&... arguments) {
  decltype(jit::launcher_for<Function>(std::function(kernel)))::launch(kernel, arguments...);
}

}  // namespace weft
