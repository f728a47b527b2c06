#include "weft/nn/functions/fp8_scope.h"

#include <utility>

namespace weft::nn {
namespace {

thread_local bool thread_uses_fp8 = false;

}  // namespace

Fp8Scope::Fp8Scope(bool enabled) : before_(std::exchange(thread_uses_fp8, enabled)) {}
Fp8Scope::~Fp8Scope() { thread_uses_fp8 = before_; }
bool Fp8Scope::is_enabled() { return thread_uses_fp8; }

}  // namespace weft::nn
