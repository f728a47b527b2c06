// What is noticed in data that is read without an error, and that its owner would want to know.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "weft/nn/io/path.h"

namespace weft::train {

enum class Finding : uint8_t {
  // Of files.
  held_out_file,
  table_as_text,
  json_as_text,
  // Of records, as they are encoded.
  no_target,
  unwanted,
  text_beside_conversation,
  unknown_role,
  omitted_message,
  omitted_tool_call,
  omitted_tools,
  omitted_reasoning,
  special_token_in_text,
  // Of records, as they are packed.
  no_stop_token,
  split_from_prompt,
  truncated,
  truncated_to_nothing,
  too_long,
};

/// How often each finding was made, and where first.
class Findings {
 public:
  struct Tally {
    int64_t count = 0;
    /// Empty and 0 where they are not known.
    std::string file;
    int64_t line = 0;

    /// As in "a.jsonl:12".
    [[nodiscard]] std::string place() const;
  };

  /// The first place is the least by file and line, so the order of the calls changes nothing.
  void add(Finding finding, const nn::Path& file = {}, int64_t line = 0);
  void add(const Findings& other);

  [[nodiscard]] const std::map<Finding, Tally>& tallies() const { return tallies_; }
  [[nodiscard]] int64_t count(Finding finding) const;
  /// The records that are not trained on at all.
  [[nodiscard]] int64_t left_out() const;
  /// A line for each finding, which starts with "warning: " and then `topic`.
  [[nodiscard]] std::string warnings(const std::string& topic = "") const;
  /// Why records were left out, to follow a message that says that nothing is left, or "".
  [[nodiscard]] std::string reasons_for_nothing() const;

 private:
  void add(Finding finding, const Tally& more);

  std::map<Finding, Tally> tallies_;
};

/// For programs, as in "no_target".
const char* name_of(Finding finding);
std::string describe(Finding finding, const Findings::Tally& tally);

/// As in "1 record" and "2 records".
std::string counted(int64_t count, const char* noun);

}  // namespace weft::train
