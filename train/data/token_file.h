// The file that `weft tokenize` writes: see docs/formats.md.
#pragma once

#include <xxhash.h>

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "weft/train/data/corpus_part.h"
#include "weft/train/data/spill.h"

namespace weft::train {

/// The file's last bytes.
struct TokenFileSummary {
  uint64_t tokens = 0;
  uint64_t labels = 0;
  uint64_t documents = 0;
  /// One more than the largest id or label.
  uint64_t vocabulary = 0;
  /// `Tokenizer::fingerprint`, or 0 if no text was encoded.
  uint64_t tokenizer = 0;
  uint64_t fingerprint = 0;
};

struct TokenFile {
  static bool starts(std::string_view bytes);
  /// Checks the sizes, and reads no id. `name` is for errors.
  static TokenFile open(const SharedBytes& file, const std::string& name);

  TokenFileSummary summary;
  CorpusPart part;
};

/// Writes the file from front to back, in bounded memory.
class TokenFileWriter {
 public:
  /// An id or a label from `vocabulary` up is an error.
  TokenFileWriter(ByteSink sink, int64_t vocabulary);

  /// Ids after the last of their ends belong to a document that the next call goes on with.
  void add(const Documents& documents);
  [[nodiscard]] int64_t tokens() const { return static_cast<int64_t>(summary_.tokens); }
  TokenFileSummary finish(uint64_t tokenizer);

 private:
  /// One of the file's arrays.
  struct Section {
    Section();
    std::unique_ptr<XXH3_state_t, XXH_errorcode (*)(XXH3_state_t*)> hash;
    /// Those after the ids wait here.
    Spill spill;
  };

  void pad(uint64_t written);

  ByteSink sink_;
  int64_t vocabulary_;
  uint32_t id_bytes_;
  TokenFileSummary summary_;
  Section ids_;
  Section labels_;
  Section ends_;
};

}  // namespace weft::train
