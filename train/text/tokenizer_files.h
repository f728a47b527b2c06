#pragma once

#include <map>
#include <memory>
#include <string>

#include "weft/nn/io/json.h"

namespace weft::train {

/// The files of a tokenizer, as they were when it was opened. A run saves them hours later, by when their
/// folder may have been moved or edited. Copies share the content.
class TokenizerFiles {
 public:
  static constexpr const char* kTokenizer = "tokenizer.json";
  static constexpr const char* kConfig = "tokenizer_config.json";
  /// That of the model beside the tokenizer, which is read and never written.
  static constexpr const char* kModelConfig = "config.json";
  static constexpr const char* kNamedTemplates = "additional_chat_templates";

  /// `path` is a tokenizer.json of any name, a folder that may have one, or empty.
  explicit TokenizerFiles(const nn::Path& path);

  [[nodiscard]] bool has(const std::string& name) const { return files_.contains(name); }
  /// The name of a vocabulary in a form that Weft does not read, or "".
  [[nodiscard]] std::string other_form() const;
  /// Where a file came from, for messages.
  [[nodiscard]] nn::Path path(const std::string& name) const;
  /// As `nn::read_text` gives it.
  [[nodiscard]] std::string text(const std::string& name) const;
  /// An absent value if there is no such file.
  [[nodiscard]] nn::Json json(const std::string& name) const;

  void set(const std::string& name, std::string content);
  void write(const nn::Path& folder) const;

 private:
  nn::Path folder_;
  nn::Path tokenizer_;
  std::map<std::string, std::shared_ptr<const std::string>> files_;
};

}  // namespace weft::train
