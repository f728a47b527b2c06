#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "weft/nn/autograd/variable.h"

namespace weft::nn {

/// While a tape lives, the functions that this thread calls record their backward steps on it. Without
/// one they save nothing.
///
///     Tape tape;
///     const Variable y = linear(x, weight);
///     y.gradient().add(dy);
///     tape.backward();
///
/// A loss gives its inputs their gradients itself, since its fused kernel has them as soon as it has
/// its value. So `backward` differentiates the sum of all losses that were computed under the tape.
class Tape {
 public:
  /// While one lives, this thread records nothing, except on tapes that are made later.
  class Pause {
   public:
    Pause();
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;
    ~Pause();

   private:
    Tape* paused_;
  };

  /// Tapes nest, so a backward step may run a forward and a backward of its own.
  Tape();
  Tape(const Tape&) = delete;
  Tape& operator=(const Tape&) = delete;
  ~Tape();

  /// Runs the steps from the last to the first. Each is dropped once it has run, with all that it saved.
  void backward();

  /// Whether this thread has a tape that is not paused.
  static bool recording();

  /// Whether a function of `inputs` needs a backward step.
  template <class... Variables>
  static bool tracks(const Variables&... inputs) {
    return recording() && (inputs.gradient().wanted() || ...);
  }

  /// Adds a step to the innermost tape.
  static void record(std::function<void()> step);

  /// The usual step: tracks `output`, and hands `step` its gradient if any reaches it. Others may
  /// read that tensor too, so `step` must not write it, and hands it on only with `add_shared`.
  template <class Step>
  static Variable record(const Tensor& output, Step step) {
    return record(output, output.dtype(), std::move(step));
  }

  /// The same, with the gradient summed in another dtype than the output's.
  template <class Step>
  static Variable record(const Tensor& output, DType gradient_dtype, Step step) {
    Variable result(output, Gradient(output, gradient_dtype));
    record([gradient = result.gradient(), step = std::move(step)] {
      if (const Tensor dout = gradient.take(); dout.defined()) step(dout);
    });
    return result;
  }

 private:
  std::vector<std::function<void()>> steps_;
  Tape* outer_;
};

}  // namespace weft::nn
