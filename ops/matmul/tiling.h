// Pieces that the GEMM kernels share.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "weft/dsl/kernel.h"
#include "weft/ops/check.h"
#include "weft/ops/matmul/config.h"
#include "weft/ops/matmul/group_lists.h"

namespace weft::ops {

/// The floating-point operations of m·n sums of k products.
constexpr double gemm_flops(int64_t m, int64_t n, int64_t k) {
  return 2.0 * static_cast<double>(m) * static_cast<double>(n * k);
}

/// The R rows of a GEMM's wide operand.
struct GemmRows {
  Tensor matrix;
  /// Empty for a dense GEMM, whose rows are one group.
  RowGroups groups;
  /// i32 [R], or absent. Row r is the matrix's row sources[r]. It needs groups.
  Tensor sources;
  /// If the matrix holds FP8 codes: see Fp8Rows. Only the FP8 GEMMs take such rows.
  Tensor scales;

  [[nodiscard]] bool grouped() const { return groups.offsets().defined(); }
  [[nodiscard]] int64_t count() const { return grouped() ? groups.rows() : matrix.size(0); }
  /// The list for `group_tiles` and `row_tiles`, which is absent for a dense GEMM.
  [[nodiscard]] Tensor tiles(const GemmConfig& c) const;
  /// `gemm_configs` for a result of `n` columns, where `dot` is given `factors`.
  [[nodiscard]] std::vector<GemmConfig> configs(GemmKind kind, DType factors, int64_t n) const;
};

/// Throws unless these are grouped rows of floats. `name` is the matrix's.
void check_grouped_rows(Check& check, std::string_view name, const GemmRows& x,
                        int64_t columns = Check::kAny);

/// A tile of matrix `index` of a stack, at row m and column n.
struct StackTile {
  dsl::Scalar index;
  dsl::Scalar m;
  dsl::Scalar n;
};

/// The c.m × c.n tiles of a stack of matrices, one matrix after the other.
dsl::Grid<StackTile> stack_tiles(const dsl::View& stack, const GemmConfig& c,
                                 dsl::Location location = dsl::Location::current());

/// A tile at row m of a group's `rows`, and column n.
struct GroupTile {
  dsl::Scalar group;
  dsl::Segment rows;
  dsl::Scalar m;
  dsl::Scalar n;
};

/// The tiles of c.m × `width` that cover every group's rows and `columns` columns. `list` is
/// GroupLists::tiles for c.m.
dsl::Grid<GroupTile> group_tiles(const dsl::In& list, const dsl::Scalar& columns, int64_t width,
                                 const GemmConfig& c, dsl::Location location = dsl::Location::current());

/// The same for tiles of c.m × c.n. Without a list, `rows` rows are one group.
dsl::Grid<GroupTile> row_tiles(const std::optional<dsl::In>& list, const dsl::Scalar& rows,
                               const dsl::Scalar& columns, const GemmConfig& c,
                               dsl::Location location = dsl::Location::current());

/// A group's rows of a matrix, which lie together or else are picked by `sources`.
class GroupRows {
 public:
  GroupRows(const dsl::In& matrix, const std::optional<dsl::In>& sources, const dsl::Segment& rows);

  /// What names `count` rows from `first` to `load`.
  [[nodiscard]] dsl::Tile index(const dsl::Scalar& first, int64_t count) const;
  [[nodiscard]] dsl::Tile load(const dsl::Indices& origin, const Shape& shape) const {
    return view_.load(origin, shape);
  }

 private:
  dsl::In view_;
  std::optional<dsl::In> sources_;
};

}  // namespace weft::ops
