// Where the compressed entries of packed documents lie.
//
// The entry of the block that starts at token t has the number t / ratio. Blocks do not overlap, so no two
// share a number, a document's entries are neighbours, and there are T / ratio numbers whatever the layout.
#pragma once

#include <cstdint>
#include <optional>

#include "weft/dsl/kernel.h"
#include "weft/ops/attention/packed_layout.h"
#include "weft/ops/check.h"

namespace weft::ops {

struct Tokens {
  PackedLayout layout;
  Tensor valid;  ///< boolean [T]: false hides a token. Absent if none is hidden.
};

void check_tokens(Check& check, const Tokens& tokens);

/// In a kernel: `token` where it is not hidden, else -1.
dsl::Tile unless_hidden(const dsl::Tile& token, const std::optional<dsl::In>& valid);

/// Float `x` [T,width] with zeros in the hidden tokens' rows, whatever they held.
Tensor hide_tokens(const Tensor& x, const Tensor& valid);

struct Compression {
  int64_t ratio = 0;
  /// An entry also pools the block before its own.
  bool overlap = false;

  [[nodiscard]] int64_t blocks() const { return overlap ? 2 : 1; }
};

struct Entries {
  Compression compression;
  /// i32 [T / ratio]: the first token of each entry's own block. It is -1 where there is no whole block, or
  /// all that the entry would pool is hidden.
  Tensor starts;
  /// i32 [T / ratio]: that token's position in its document.
  Tensor positions;

  [[nodiscard]] int64_t count() const { return starts.defined() ? starts.size(0) : 0; }
};

Entries find_entries(const Tokens& tokens, const Compression& compression);

/// In a kernel: the token that an entry pools at `offset` from its start, which is negative in the block
/// before; -1 if there is none.
dsl::Tile pooled_token(const dsl::Tile& start, const dsl::Tile& position, const dsl::Scalar& offset,
                       const std::optional<dsl::In>& valid);

/// In a kernel: the numbers of the entries whose blocks end at or before `token`, in its document.
dsl::Segment visible_entries(const dsl::Scalar& token, const dsl::In& positions, const dsl::Scalar& ratio);

}  // namespace weft::ops
