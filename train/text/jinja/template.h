#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/train/text/jinja/value.h"

namespace weft::train::jinja {

struct Output {
  /// Bytes of `text`.
  struct Span {
    size_t begin;
    size_t end;
  };
  /// What one turn of a loop wrote.
  struct Turn {
    Value item;
    Span span;
  };

  std::string text;
  /// Of the loops over dicts.
  std::vector<Turn> turns;
  /// Of the `generation` blocks.
  std::vector<Span> generated;
};

/// The part of Jinja that chat templates use, as transformers sets it up. What it lacks is refused by name.
/// Every fault is a ValueError that starts with the template's line.
class Template {
 public:
  explicit Template(std::string_view source);

  /// Threads may call it at once.
  [[nodiscard]] Output render(const Dict& variables) const { return render_(variables); }

 private:
  std::function<Output(const Dict&)> render_;
};

}  // namespace weft::train::jinja
