// Lists, for each query, the rows of one table that are its keys. Kernels then gather rows, and know nothing
// of windows, documents or masks. Lists are made for a chunk of queries at a time, which bounds all scratch.
#pragma once

#include <array>
#include <cstdint>
#include <functional>

#include "weft/dsl/kernel.h"
#include "weft/ops/hybrid/entries.h"

namespace weft::ops {

/// Which keys a query has. Their table holds the tokens and then the entries, or with no window the entries
/// alone. A hidden query has no keys.
struct KeyChoice {
  Tokens tokens;
  /// The query and the tokens before it.
  int64_t window = 0;
  /// There may be none.
  Entries entries;
  /// i32 [queries,k], from `select_entries`. Absent, a query takes all the entries that it can see.
  Tensor selected;
  /// About the most bytes of scratch that a chunk takes. With 0 the device decides.
  int64_t workspace = 0;
  /// The tokens before this one are only keys, as in generation.
  int64_t first_query = 0;

  [[nodiscard]] int64_t queries() const { return tokens.layout.tokens() - first_query; }
  [[nodiscard]] int64_t first_entry_row() const { return window > 0 ? tokens.layout.tokens() : 0; }
  [[nodiscard]] int64_t table_rows() const { return first_entry_row() + entries.count(); }
};

/// How many tokens a chunk has if each takes `bytes`. `workspace` is as in KeyChoice.
int64_t chunk_tokens(Device device, int64_t workspace, int64_t bytes);

struct KeyLists {
  /// The chunk's first query, counted among the queries.
  int64_t first = 0;
  Tensor rows;    ///< i32 [chunk,slots]: -1 in a slot without a key. No list repeats a row.
  Tensor counts;  ///< i32, for each token: the slots from here on have no key.

  /// The chunk's part of a tensor [queries,...].
  [[nodiscard]] Tensor part(const Tensor& x) const { return x.slice(0, first, first + rows.size(0)); }
  /// A new tensor [chunk,heads,slots].
  [[nodiscard]] Tensor for_heads(int64_t heads, DType dtype) const;
};

/// Calls `body` for each chunk in turn, which needs `slot_bytes` of scratch for each slot.
void for_each_chunk(const KeyChoice& choice, int64_t slot_bytes,
                    const std::function<void(const KeyLists&)>& body);

constexpr int64_t kMaxKeyWidth = 512;

/// Checks float `q` [queries,heads,d], and the `table` of its keys.
void check_queries_and_keys(Check& check, const Tensor& q, const Tensor& table, const KeyChoice& choice);

/// A token's heads share its keys, so they are the rows of the matmuls.
struct ListConfig {
  int64_t heads = 0;
  /// The keys that an instance takes at each step.
  int64_t step = 0;
  /// Their width, padded to a tile's extent.
  int64_t d = 0;
  dsl::Schedule schedule;

  bool operator==(const ListConfig&) const = default;
};

/// For a kernel that keeps `held` tiles like a token's part of `q` in shared memory.
ListConfig list_config(const Tensor& q, int held);

/// In a kernel: one instance for each token of `q` and tile of its heads, and the tile's origin.
dsl::Grid<std::array<dsl::Scalar, 2>> token_heads(const dsl::In& q, const ListConfig& c,
                                                  dsl::Location location = dsl::Location::current());

/// In a kernel: one step along a token's list.
struct KeyStep {
  dsl::Scalar slot;
  dsl::Tile present;  ///< [step]
  dsl::Tile keys;     ///< [step,d]: zeros where there is none.
};

void for_each_step(const dsl::In& rows, const dsl::In& counts, const dsl::In& table, const dsl::Scalar& token,
                   const ListConfig& c, const std::function<void(const KeyStep&)>& body);

}  // namespace weft::ops
