#include "weft/train/text/jinja/template.h"

#include <absl/strings/str_cat.h>

#include <memory>
#include <utility>

#include "weft/train/text/jinja/expression.h"

namespace weft::train::jinja {
namespace {

enum class Flow : uint8_t { onward, breaks, continues };
using Statement = Code<Flow>;

Statement parse_block(Tokens& tokens);

/// Of a block that `parse_block` has stopped at.
bool accept_tag(Tokens& tokens, std::string_view name) {
  return tokens.sees(name, 1) && tokens.accept("{%") && tokens.accept(name);
}

void expect_end(Tokens& tokens, const std::string& name) {
  if (!accept_tag(tokens, name)) tokens.refuse("expected {% " + name + " %}");
  tokens.expect("%}");
}

/// The end of an opening tag, and the block after it.
Statement parse_body(Tokens& tokens) {
  tokens.expect("%}");
  return parse_block(tokens);
}

Statement print(Expression value) {
  return Statement([value = std::move(value)](Scope& scope) {
    const std::string text = value(scope).text();
    if (scope.run->output->text.append(text).size() > kMaxWeight)
      throw ValueError("the text grows beyond 256 MiB");
    return Flow::onward;
  });
}

/// What `body` writes, as a value.
Value capture(const Statement& body, Scope scope) {
  Output own;
  Output* outer = std::exchange(scope.run->output, &own);
  body(scope);
  scope.run->output = outer;
  return std::move(own.text);
}

std::vector<std::string> parse_targets(Tokens& tokens) {
  const bool in_brackets = tokens.accept("(");
  std::vector<std::string> names{tokens.take_name()};
  while (tokens.accept(",")) names.push_back(tokens.take_name());
  if (in_brackets) tokens.expect(")");
  return names;
}

void unpack(const std::vector<std::string>& names, const Value& value, Scope& scope) {
  if (names.size() == 1) return assign(scope.variables, names[0], value);
  const List parts = value.elements();
  if (parts.size() != names.size()) value.refuse(absl::StrCat(names.size(), " values"));
  for (size_t i = 0; i < names.size(); ++i) assign(scope.variables, names[i], parts[i]);
}

Statement parse_if(Tokens& tokens) {
  std::vector<std::pair<Expression, Statement>> branches;
  do {
    Expression condition = parse_expression(tokens);
    branches.emplace_back(std::move(condition), parse_body(tokens));
  } while (accept_tag(tokens, "elif"));
  if (accept_tag(tokens, "else")) branches.emplace_back(Expression(), parse_body(tokens));
  expect_end(tokens, "endif");
  return Statement([branches = std::move(branches)](Scope& scope) {
    for (const auto& [condition, body] : branches) {
      if (!condition || condition(scope).is_true()) return body(scope);
    }
    return Flow::onward;
  });
}

Dict loop_variable(const List& items, int64_t index) {
  const int64_t size = std::ssize(items);
  Dict loop{{"index", index + 1},
            {"index0", index},
            {"revindex", size - index},
            {"revindex0", size - index - 1},
            {"first", index == 0},
            {"last", index + 1 == size},
            {"length", size}};
  if (index > 0) loop.emplace_back("previtem", items[index - 1]);
  if (index + 1 < size) loop.emplace_back("nextitem", items[index + 1]);
  return loop;
}

struct Loop {
  std::vector<std::string> names;
  Expression sequence;
  Expression filter;
  Statement body;
  Statement if_empty;

  /// What a turn sets ends with it.
  [[nodiscard]] Scope turn(const Value& item, Scope& outer) const {
    Scope scope{outer.run, &outer};
    unpack(names, item, scope);
    return scope;
  }

  Flow operator()(Scope& outer) const {
    List items = sequence(outer).elements();
    std::erase_if(items, [&](const Value& item) {
      Scope scope = turn(item, outer);
      return filter && !filter(scope).is_true();
    });
    Output& output = *outer.run->output;
    for (int64_t index = 0; index < std::ssize(items); ++index) {
      Scope scope = turn(items[index], outer);
      scope.variables.emplace_back("loop", loop_variable(items, index));
      const size_t begin = output.text.size();
      const Flow flow = body(scope);
      if (items[index].is(Value::Kind::dict) && output.text.size() > begin)
        output.turns.push_back({items[index], {begin, output.text.size()}});
      if (flow == Flow::breaks) break;
    }
    Scope scope{outer.run, &outer};
    return items.empty() && if_empty ? if_empty(scope) : Flow::onward;
  }
};

Statement parse_for(Tokens& tokens) {
  Loop loop{.names = parse_targets(tokens)};
  tokens.expect("in");
  loop.sequence = parse_unconditional(tokens);
  if (tokens.accept("if")) loop.filter = parse_expression(tokens);
  loop.body = parse_body(tokens);
  if (accept_tag(tokens, "else")) loop.if_empty = parse_body(tokens);
  expect_end(tokens, "endfor");
  return Statement(std::move(loop));
}

/// A block's text as a value. If it `has_filters`, they come first.
Expression parse_captured(Tokens& tokens, bool has_filters, const std::string& end) {
  const auto body = std::make_shared<Statement>();
  Expression value([body](Scope& scope) { return capture(*body, {scope.run, &scope}); });
  for (; has_filters; has_filters = tokens.accept("|")) value = parse_filter(tokens, std::move(value));
  *body = parse_body(tokens);
  expect_end(tokens, end);
  return value;
}

Statement parse_set(Tokens& tokens) {
  Expression space;
  if (tokens.sees(".", 1)) {
    space = Expression([name = tokens.take_name()](Scope& scope) { return look_up(name, scope); });
    tokens.take();
  }
  const std::vector<std::string> names = space ? std::vector{tokens.take_name()} : parse_targets(tokens);
  Expression value;
  if (tokens.accept("=")) {
    value = parse_tuple(tokens);
    tokens.expect("%}");
  } else {
    value = parse_captured(tokens, tokens.accept("|"), "endset");
  }
  return Statement([space = std::move(space), names, value = std::move(value)](Scope& scope) {
    if (space) {
      space(scope).set(names[0], value(scope));
    } else {
      unpack(names, value(scope), scope);
    }
    return Flow::onward;
  });
}

struct Macro {
  /// With their defaults, if they have any.
  std::vector<std::pair<std::string, Expression>> parameters;
  Statement body;

  Value call(const Arguments& arguments, Run& run) const {
    Scope scope{&run, run.globals};
    for (const auto& [name, fallback] : parameters) {
      const Value otherwise = fallback ? fallback(scope) : Value::undefined("`" + name + "`");
      scope.variables.emplace_back(name, arguments.get(scope.variables.size(), name, otherwise));
    }
    return capture(body, std::move(scope));
  }
};

Statement parse_macro(Tokens& tokens) {
  const std::string name = tokens.take_name();
  const auto macro = std::make_shared<Macro>();
  tokens.expect("(");
  while (!tokens.accept(")")) {
    const std::string parameter = tokens.take_name();
    macro->parameters.emplace_back(parameter, tokens.accept("=") ? parse_expression(tokens) : Expression());
    if (!tokens.sees(")")) tokens.expect(",");
  }
  macro->body = parse_body(tokens);
  expect_end(tokens, "endmacro");
  return Statement([name, macro](Scope& scope) {
    // The first stays, since it may be running.
    scope.run->macros.emplace(
        name, [macro, run = scope.run](const Arguments& arguments) { return macro->call(arguments, *run); });
    return Flow::onward;
  });
}

/// transformers' own tag, which marks what the assistant writes.
Statement parse_generation(Tokens& tokens) {
  Statement body = parse_body(tokens);
  expect_end(tokens, "endgeneration");
  return Statement([body = std::move(body)](Scope& outer) {
    Output& output = *outer.run->output;
    const size_t begin = output.text.size();
    Scope scope{outer.run, &outer};
    body(scope);
    output.generated.push_back({begin, output.text.size()});
    return Flow::onward;
  });
}

Statement parse_statement(Tokens& tokens) {
  if (tokens.peek().kind == Token::Kind::text)
    return print(Expression([text = Value(tokens.take().text)](Scope&) { return text; }));
  if (tokens.accept("{{")) {
    Statement statement = print(parse_expression(tokens));
    tokens.expect("}}");
    return statement;
  }
  tokens.expect("{%");
  const std::string tag = tokens.take_name();
  if (tag == "if") return parse_if(tokens);
  if (tag == "for") return parse_for(tokens);
  if (tag == "set") return parse_set(tokens);
  if (tag == "macro") return parse_macro(tokens);
  if (tag == "filter") return print(parse_captured(tokens, /*has_filters=*/true, "endfilter"));
  if (tag == "generation") return parse_generation(tokens);
  if (tag != "break" && tag != "continue") tokens.refuse("Weft does not support the tag `" + tag + "`");
  tokens.expect("%}");
  return Statement([flow = tag == "break" ? Flow::breaks : Flow::continues](Scope&) { return flow; });
}

/// Up to the end, or a tag that ends or divides a block.
Statement parse_block(Tokens& tokens) {
  const Tokens::Nesting nesting(tokens);
  const auto is_over = [&] {
    return tokens.sees("{%") &&
           (tokens.sees("else", 1) || tokens.sees("elif", 1) || tokens.peek(1).text.starts_with("end"));
  };
  std::vector<std::pair<int, Statement>> statements;
  while (tokens.peek().kind != Token::Kind::end && !is_over()) {
    const int line = tokens.peek().line;
    statements.emplace_back(line, parse_statement(tokens));
  }
  return Statement([statements = std::move(statements)](Scope& scope) {
    for (const auto& [line, statement] : statements) {
      scope.run->line = line;
      if (const Flow flow = statement(scope); flow != Flow::onward) return flow;
    }
    return Flow::onward;
  });
}

/// A template may append to one growing text for each message, which takes many times the messages' size.
int64_t bytes_allowed(const Dict& variables) {
  constexpr int64_t kPasses = 4096;
  int64_t bytes = 64 << 20;
  for (const auto& [name, value] : variables) bytes += kPasses * static_cast<int64_t>(value.weight());
  return bytes;
}

}  // namespace

Template::Template(std::string_view source) {
  Tokens tokens(source);
  render_ = [body = parse_block(tokens)](const Dict& variables) {
    Output output;
    Run run{.output = &output, .bytes_left = bytes_allowed(variables)};
    Scope globals{.run = &run, .variables = variables};
    run.globals = &globals;
    try {
      body(globals);
    } catch (const ValueError& error) {
      throw ValueError(absl::StrCat("line ", run.line, ": ", error.what()));
    }
    return output;
  };
  if (tokens.peek().kind != Token::Kind::end)
    tokens.refuse("`" + tokens.peek(1).text + "` belongs to no block");
}

}  // namespace weft::train::jinja
