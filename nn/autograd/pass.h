// Which of a recomputed layer's two forward passes this thread is in, for functions that count or draw.
#pragma once

#include <cstdint>

namespace weft::nn {

enum class Pass : uint8_t {
  only,    ///< The layer is not recomputed.
  first,   ///< This is training, although the tape is paused.
  second,  ///< It must count and draw nothing new.
};

Pass current_pass();

/// Sets this thread's pass while it lives.
class PassScope {
 public:
  explicit PassScope(Pass pass);
  PassScope(const PassScope&) = delete;
  PassScope& operator=(const PassScope&) = delete;
  ~PassScope();

 private:
  Pass before_;
};

}  // namespace weft::nn
