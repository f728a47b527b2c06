#include "weft/nn/autograd/pass.h"

#include <utility>

namespace weft::nn {
namespace {

thread_local Pass thread_pass = Pass::only;

}  // namespace

Pass current_pass() { return thread_pass; }

PassScope::PassScope(Pass pass) : before_(std::exchange(thread_pass, pass)) {}
PassScope::~PassScope() { thread_pass = before_; }

}  // namespace weft::nn
