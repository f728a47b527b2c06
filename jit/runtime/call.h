// The part of `launch` that does not depend on the kernel's C++ type.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "weft/dsl/tile.h"
#include "weft/jit/runtime/tensor.h"

namespace weft::jit {

/// A kernel function with its compile-time constants.
class KernelKey {
 public:
  virtual ~KernelKey() = default;

  /// Calls the function, inside a trace.
  virtual void trace() const = 0;
  /// The same for every launch of one function; null if it has captures.
  [[nodiscard]] virtual const void* identity() const = 0;
  /// Compares constants with a key of the same identity.
  [[nodiscard]] virtual bool equals(const KernelKey& other) const = 0;
  [[nodiscard]] virtual std::unique_ptr<KernelKey> clone() const = 0;
};

/// The run-time arguments of one launch. It refers to its tensors, and allocates only for lists.
class Call {
 public:
  static constexpr int kMaxArguments = 32;

  struct Slot {
    const Tensor* tensor = nullptr;
    bool reads = false;
    bool writes = false;
    dsl::Operand::Content number;
    /// Its place among all that `launch` was given for the kernel, from 0.
    int position = 0;
    /// In the first of a list's three slots, its tensors. `run` fills in the rest.
    std::span<const Tensor> list;
  };

  /// These give the number of the kernel's run-time parameter.
  int add_view(const Tensor& tensor, bool reads, bool writes);
  int add_list(std::span<const Tensor> list, bool reads, bool writes);
  int add_scalar(const dsl::Operand& number);
  /// Passes over a constant or an absent tensor.
  void skip() { ++position_; }

  /// In a trace: the value of a scalar parameter.
  static dsl::Scalar scalar(int parameter);

  /// Checks the arguments, finds or compiles the kernel, and launches it.
  void run(const KernelKey& key) const;

 private:
  int add(Slot slot);
  void run_packed(const KernelKey& key) const;

  std::array<Slot, kMaxArguments> slots_;
  int count_ = 0;
  int position_ = 0;
  bool has_lists_ = false;
};

}  // namespace weft::jit
