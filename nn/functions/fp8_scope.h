#pragma once

namespace weft::nn {

/// While it lives, this thread's expert layers and projections multiply in block-scaled FP8, if it is
/// `enabled`. A backward step does as its forward pass did, but a recomputed layer needs the scope again.
class Fp8Scope {
 public:
  explicit Fp8Scope(bool enabled);
  Fp8Scope(const Fp8Scope&) = delete;
  Fp8Scope& operator=(const Fp8Scope&) = delete;
  ~Fp8Scope();

  static bool is_enabled();

 private:
  bool before_;
};

}  // namespace weft::nn
