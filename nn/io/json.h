#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "weft/nn/io/path.h"

namespace weft::nn {

/// An immutable JSON value that knows where it came from. Reading it as what it is not throws a
/// FileError with the file, the field and the value.
class Json {
 public:
  static constexpr int kMaxDepth = 64;
  static constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();

  /// An absent value.
  Json() = default;

  /// `origin` starts every message, as in "data.jsonl:12".
  static Json parse(std::string_view text, std::string origin);
  /// The file may have a byte-order mark, CRLF or comments, and may be UTF-16.
  static Json read(const Path& path);
  static bool is_valid(std::string_view text);
  /// `text` as a JSON string.
  static std::string quote(std::string_view text);

  /// The way to this value from the root, as in "rope_scaling.type".
  [[nodiscard]] const std::string& field() const { return field_; }
  /// Neither missing nor null.
  [[nodiscard]] bool present() const;
  [[nodiscard]] bool is_array() const;
  [[nodiscard]] bool is_string() const;

  /// An object's member. Any member of an absent value is absent.
  [[nodiscard]] Json operator[](std::string_view key) const;
  [[nodiscard]] std::vector<std::string> keys() const;
  [[nodiscard]] std::vector<Json> items() const;

  /// 5.0 counts as 5.
  [[nodiscard]] int64_t integer(int64_t least = 0, int64_t most = kLargest) const;
  [[nodiscard]] std::vector<int64_t> integers(int64_t least = 0, int64_t most = kLargest) const;
  [[nodiscard]] double number() const;
  [[nodiscard]] bool flag() const;
  [[nodiscard]] std::string string() const;

  [[nodiscard]] double number_or(double fallback) const { return present() ? number() : fallback; }
  [[nodiscard]] bool flag_or(bool fallback) const { return present() ? flag() : fallback; }

  /// A copy of an object in which `key` has the value that the JSON text `value` spells.
  [[nodiscard]] Json with(std::string_view key, std::string_view value) const;
  /// A copy of an object that lacks `key`.
  [[nodiscard]] Json without(std::string_view key) const;
  /// Indented, and ending in a newline.
  [[nodiscard]] std::string dump() const;

  /// Equal values, whatever their spelling: 1 equals 1.0.
  bool operator==(const Json& other) const;

  /// Throws "<origin>: <field> is <value>, <problem>".
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  /// Keeps the JSON library out of this header.
  struct Node;

  Json(std::shared_ptr<const Node> node, std::string field)
      : node_(std::move(node)), field_(std::move(field)) {}

  std::shared_ptr<const Node> node_;
  std::string field_;
};

}  // namespace weft::nn
