#pragma once

#include "weft/train/text/jinja/lexer.h"
#include "weft/train/text/jinja/scope.h"

namespace weft::train::jinja {

using Expression = Code<Value>;

Value look_up(const std::string& name, const Scope& scope);

Expression parse_expression(Tokens& tokens);
/// An expression, or several with commas between them.
Expression parse_tuple(Tokens& tokens);
/// One filter of `value`, from its name on.
Expression parse_filter(Tokens& tokens, Expression value);
/// Stops before an `if`, which in a loop's head starts its filter.
Expression parse_unconditional(Tokens& tokens);

}  // namespace weft::train::jinja
