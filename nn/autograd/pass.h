// What the functions of a forward pass are told beside their arguments.
#pragma once

#include <cstdint>
#include <utility>

namespace weft::nn {

/// Which of a recomputed layer's two forward passes it is, for functions that count or draw.
enum class Pass : uint8_t {
  only,    ///< The layer is not recomputed.
  first,   ///< This is training, although the tape is paused.
  second,  ///< It must count and draw nothing new.
};

/// How expert layers and projections multiply. A backward step does as its forward pass did, but a recomputed
/// layer needs the setting again.
enum class Gemms : uint8_t { floats, fp8 };

/// While it lives, this thread's setting of its type has this value. Outside any, it has its first.
template <class Setting>
class PassScope {
 public:
  explicit PassScope(Setting value) : before_(std::exchange(current_, value)) {}
  PassScope(const PassScope&) = delete;
  PassScope& operator=(const PassScope&) = delete;
  ~PassScope() { current_ = before_; }

  static bool is(Setting value) { return current_ == value; }

 private:
  static inline thread_local Setting current_{};
  Setting before_;
};

template <class Setting>
bool pass_is(Setting value) {
  return PassScope<Setting>::is(value);
}

}  // namespace weft::nn
