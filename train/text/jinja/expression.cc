// One function for each level of Jinja's precedence, from the tightest.
#include "weft/train/text/jinja/expression.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <initializer_list>
#include <utility>
#include <vector>

namespace weft::train::jinja {
namespace {

Expression constant(Value value) {
  return Expression([value = std::move(value)](Scope&) { return value; });
}

/// A call's arguments. Those by position have no name, and a mapping of more has the name "**".
struct Call {
  std::vector<std::pair<std::string, Expression>> arguments;

  Arguments operator()(Scope& scope) const {
    Arguments values;
    for (const auto& [name, argument] : arguments) {
      if (name.empty()) {
        values.positional.push_back(argument(scope));
      } else if (name == "**") {
        const Value more = argument(scope);
        values.named.insert(values.named.end(), more.dict().begin(), more.dict().end());
      } else {
        values.named.emplace_back(name, argument(scope));
      }
    }
    return values;
  }
};

/// After the opening bracket.
Call parse_items(Tokens& tokens, std::string_view closing) {
  Call call;
  while (!tokens.accept(closing)) {
    std::string name;
    if (closing == ")" && tokens.sees("=", 1)) {
      name = tokens.take_name();
      tokens.take();
    } else if (closing == ")" && tokens.accept("**")) {
      name = "**";
    }
    call.arguments.emplace_back(name, parse_expression(tokens));
    if (!tokens.sees(closing)) tokens.expect(",");
  }
  return call;
}

/// A tuple is a list too.
Expression list_of(Call items) {
  return Expression([items = std::move(items)](Scope& scope) { return items(scope).positional; });
}

Expression parse_dict(Tokens& tokens) {
  std::vector<std::pair<Expression, Expression>> members;
  while (!tokens.accept("}")) {
    Expression key = parse_expression(tokens);
    tokens.expect(":");
    members.emplace_back(std::move(key), parse_expression(tokens));
    if (!tokens.sees("}")) tokens.expect(",");
  }
  return Expression([members = std::move(members)](Scope& scope) {
    Dict dict;
    for (const auto& [key, value] : members) assign(dict, spell_key(key(scope)), value(scope));
    return dict;
  });
}

Expression parse_name(Tokens& tokens) {
  const std::string name = tokens.take_name();
  if (name == "true" || name == "True") return constant(true);
  if (name == "false" || name == "False") return constant(false);
  if (name == "none" || name == "None") return constant({});
  if (tokens.accept("(")) {
    return Expression([name, call = parse_items(tokens, ")")](Scope& scope) {
      const Arguments arguments = call(scope);
      const auto macro = scope.run->macros.find(name);
      return macro == scope.run->macros.end() ? call_function(name, arguments) : macro->second(arguments);
    });
  }
  return Expression([name](Scope& scope) { return look_up(name, scope); });
}

Expression parse_primary(Tokens& tokens) {
  if (tokens.peek().kind == Token::Kind::string) {
    std::string text;
    while (tokens.peek().kind == Token::Kind::string) text += tokens.take().text;
    return constant(text);
  }
  if (tokens.peek().kind == Token::Kind::number) {
    const std::string& digits = tokens.take().text;
    if (int64_t whole = 0; absl::SimpleAtoi(digits, &whole)) return constant(whole);
    if (double real = 0; absl::SimpleAtod(digits, &real)) return constant(real);
  }
  if (tokens.accept("[")) return list_of(parse_items(tokens, "]"));
  if (tokens.accept("{")) return parse_dict(tokens);
  if (!tokens.accept("(")) return parse_name(tokens);
  if (tokens.accept(")")) return list_of({});
  Expression first = parse_expression(tokens);
  if (tokens.accept(")")) return first;
  tokens.expect(",");
  Call items = parse_items(tokens, ")");
  items.arguments.emplace(items.arguments.begin(), "", std::move(first));
  return list_of(std::move(items));
}

Expression index(Expression whole, Expression key) {
  return Expression(
      [whole = std::move(whole), key = std::move(key)](Scope& scope) { return whole(scope).at(key(scope)); });
}

Expression parse_subscript(Tokens& tokens, Expression whole) {
  std::vector<Expression> bounds;
  do {
    bounds.push_back(tokens.sees(":") || tokens.sees("]") ? constant({}) : parse_expression(tokens));
  } while (bounds.size() < 3 && tokens.accept(":"));
  tokens.expect("]");
  if (bounds.size() == 1) return index(std::move(whole), std::move(bounds[0]));
  bounds.resize(3, constant({}));
  return Expression([whole = std::move(whole), bounds = std::move(bounds)](Scope& scope) {
    return slice(whole(scope), bounds[0](scope), bounds[1](scope), bounds[2](scope));
  });
}

/// A method, a filter or a test.
Expression applied(Value (*apply)(const std::string&, const Value&, const Arguments&),
                   const std::string& name, Expression value, Call call) {
  return Expression([apply, name, value = std::move(value), call = std::move(call)](Scope& scope) {
    return apply(name, value(scope), call(scope));
  });
}

Expression parse_postfix(Tokens& tokens) {
  Expression value = parse_primary(tokens);
  while (true) {
    if (tokens.accept("[")) {
      value = parse_subscript(tokens, std::move(value));
    } else if (!tokens.accept(".")) {
      return value;
    } else if (tokens.peek().kind == Token::Kind::number) {
      value = index(std::move(value), parse_primary(tokens));
    } else if (const std::string name = tokens.take_name(); tokens.accept("(")) {
      value = applied(call_method, name, std::move(value), parse_items(tokens, ")"));
    } else {
      value = index(std::move(value), constant(name));
    }
  }
}

Expression combined(const std::string& operation, Expression left, Expression right) {
  return Expression([operation, left = std::move(left), right = std::move(right)](Scope& scope) {
    Value first = left(scope);
    if (operation != "and" && operation != "or") return apply_operator(operation, first, right(scope));
    return first.is_true() == (operation == "or") ? first : right(scope);
  });
}

Expression negated(Expression value) {
  return Expression([value = std::move(value)](Scope& scope) { return !value(scope).is_true(); });
}

Expression parse_test(Tokens& tokens, Expression value) {
  const bool is_negated = tokens.accept("not");
  const std::string name = tokens.take_name();
  Call call;
  if (tokens.accept("(")) {
    call = parse_items(tokens, ")");
  } else if (takes_argument(name)) {
    call.arguments.emplace_back("", parse_postfix(tokens));
  }
  const auto passes = [](const std::string& test, const Value& tested, const Arguments& arguments) {
    return Value(apply_test(test, tested, arguments));
  };
  value = applied(passes, name, std::move(value), std::move(call));
  return is_negated ? negated(std::move(value)) : std::move(value);
}

Expression parse_unary(Tokens& tokens) {
  const Tokens::Nesting nesting(tokens);
  Expression value =
      tokens.accept("-") ? combined("-", constant(int64_t{0}), parse_postfix(tokens)) : parse_postfix(tokens);
  while (true) {
    if (tokens.accept("is")) {
      value = parse_test(tokens, std::move(value));
    } else if (tokens.accept("|")) {
      value = parse_filter(tokens, std::move(value));
    } else {
      return value;
    }
  }
}

bool sees_any(const Tokens& tokens, std::initializer_list<const char*> words) {
  return std::ranges::any_of(words, [&](const char* word) { return tokens.sees(word); });
}

Expression parse_chain(Tokens& tokens, std::initializer_list<const char*> operations,
                       Expression (*parse_operand)(Tokens&)) {
  Expression value = parse_operand(tokens);
  while (sees_any(tokens, operations)) {
    const std::string& operation = tokens.take().text;
    value = combined(operation, std::move(value), parse_operand(tokens));
  }
  return value;
}

Expression parse_power(Tokens& tokens) { return parse_chain(tokens, {"**"}, parse_unary); }
Expression parse_product(Tokens& tokens) { return parse_chain(tokens, {"*", "/", "//", "%"}, parse_power); }
Expression parse_joined(Tokens& tokens) { return parse_chain(tokens, {"~"}, parse_product); }
Expression parse_sum(Tokens& tokens) { return parse_chain(tokens, {"+", "-"}, parse_joined); }

/// As in Python, a < b < c means a < b and b < c.
Expression parse_comparison(Tokens& tokens) {
  struct Link {
    std::string operation;
    bool is_negated;
    Expression right;
  };
  Expression first = parse_sum(tokens);
  std::vector<Link> links;
  while (true) {
    const bool is_negated = tokens.sees("in", 1) && tokens.accept("not");
    if (!sees_any(tokens, {"==", "!=", "<", "<=", ">", ">=", "in"})) break;
    const std::string& operation = tokens.take().text;
    links.push_back({operation, is_negated, parse_sum(tokens)});
  }
  if (links.empty()) return first;
  return Expression([first = std::move(first), links = std::move(links)](Scope& scope) {
    Value left = first(scope);
    for (const Link& link : links) {
      Value right = link.right(scope);
      if (apply_operator(link.operation, left, right).is_true() == link.is_negated) return false;
      left = std::move(right);
    }
    return true;
  });
}

Expression parse_not(Tokens& tokens) {
  if (!tokens.accept("not")) return parse_comparison(tokens);
  const Tokens::Nesting nesting(tokens);
  return negated(parse_not(tokens));
}

Expression parse_and(Tokens& tokens) { return parse_chain(tokens, {"and"}, parse_not); }

}  // namespace

Value look_up(const std::string& name, const Scope& scope) {
  for (const Scope* owner = &scope; owner != nullptr; owner = owner->outer) {
    if (const Value* value = find(owner->variables, name)) return *value;
  }
  // Templates ask whether a function is defined.
  return is_function(name) || scope.run->macros.contains(name) ? Value(true)
                                                               : Value::undefined("`" + name + "`");
}

Expression parse_filter(Tokens& tokens, Expression value) {
  const std::string name = tokens.take_name();
  return applied(apply_filter, name, std::move(value),
                 tokens.accept("(") ? parse_items(tokens, ")") : Call());
}

Expression parse_tuple(Tokens& tokens) {
  Expression first = parse_expression(tokens);
  if (!tokens.sees(",")) return first;
  Call items{{{"", std::move(first)}}};
  while (tokens.accept(",")) items.arguments.emplace_back("", parse_expression(tokens));
  return list_of(std::move(items));
}

Expression parse_unconditional(Tokens& tokens) { return parse_chain(tokens, {"or"}, parse_and); }

Expression parse_expression(Tokens& tokens) {
  Expression value = parse_unconditional(tokens);
  if (!tokens.accept("if")) return value;
  const Tokens::Nesting nesting(tokens);
  Expression condition = parse_unconditional(tokens);
  Expression otherwise =
      tokens.accept("else") ? parse_expression(tokens) : constant(Value::undefined("an `if` with no `else`"));
  return Expression([value = std::move(value), condition = std::move(condition),
                     otherwise = std::move(otherwise)](Scope& scope) {
    return (condition(scope).is_true() ? value : otherwise)(scope);
  });
}

}  // namespace weft::train::jinja
