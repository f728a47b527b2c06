// Where one rank's piece of a parameter lies in the whole. Nothing here communicates.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "weft/distributed/mesh.h"

namespace weft::distributed {

/// The positions [begin, end).
struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  [[nodiscard]] int64_t size() const { return end - begin; }
  bool operator==(const Interval&) const = default;
};

/// Divides one dimension among the ranks of the tensor or the expert axis.
struct Cut {
  /// The dimension consists of `sections`, such as q, k and v, and each rank gets an equal part of each. The
  /// last section is padded if `ranks` does not divide it; for any other that is a ShapeError.
  static Cut evenly(Axis axis, int ranks, int dimension, const std::vector<int64_t>& sections);

  Axis axis = Axis::tensor;
  int dimension = 0;
  /// For each rank of the axis, the intervals that it holds, end to end. Each holds as much, and together
  /// they cover the dimension once. What lies past its end is padding, which starts as zeros.
  std::vector<std::vector<Interval>> intervals;

  bool operator==(const Cut&) const = default;
};

/// How a parameter is spread over a mesh. The cuts give each rank a slice. The slice is flattened, padded
/// and fully sharded: over the shard axis if a cut is along the expert axis, else over both of those.
struct Distribution {
  /// At most one for each axis and each dimension.
  std::vector<Cut> cuts;
  /// False keeps the slice whole on every rank, as suits a small buffer that changes between steps.
  bool fully_sharded = true;
  /// Whether the copies along the tensor axis each get a part of the gradient, which must be summed.
  bool partial_gradient = false;

  [[nodiscard]] bool is_cut_along(Axis axis) const;
  /// The axes over which a slice is fully sharded.
  [[nodiscard]] std::vector<Axis> sharding_axes() const;
  /// The axes along which the piece is replicated.
  [[nodiscard]] std::vector<Axis> copy_axes() const;

  bool operator==(const Distribution&) const = default;
};

/// What one rank of a mesh holds of a parameter.
class Piece {
 public:
  /// `count` elements that follow each other both in the flattened whole and in the piece.
  struct Run {
    int64_t in_whole = 0;
    int64_t in_piece = 0;
    int64_t count = 0;
  };

  /// Cuts that do not fit the shape or the mesh are a ShapeError.
  explicit Piece(Shape whole, Distribution distribution = {}, const MeshShape& mesh = {}, int rank = 0);

  [[nodiscard]] const Shape& whole_shape() const { return whole_; }
  [[nodiscard]] const Distribution& distribution() const { return distribution_; }
  /// What the cuts leave: the shape that the model computes with.
  [[nodiscard]] const Shape& slice_shape() const { return slice_; }
  /// Among how many ranks the slice is fully sharded.
  [[nodiscard]] int shard_count() const { return shard_count_; }
  /// This rank's part of the flattened slice. What lies past the slice's end is padding, and stays zero.
  [[nodiscard]] Interval flat() const { return flat_; }
  /// What the rank stores: the slice's shape if `shard_count` is 1, else [flat().size()].
  [[nodiscard]] Shape shape() const;
  /// True on one of the ranks that hold the same piece. That rank counts the piece in a norm, and saves it.
  [[nodiscard]] bool is_first_copy() const { return is_first_copy_; }

  /// Visits all of the piece but its padding, in the piece's order, in runs that are as long as can be.
  void for_each_run(const std::function<void(const Run&)>& visit) const;
  /// This piece of a tensor of the whole shape and any dtype, on its device. It is `whole` itself if that
  /// is contiguous and the piece is all of it, and else has memory of its own.
  [[nodiscard]] Tensor cut_from(const Tensor& whole) const;

 private:
  Shape whole_;
  Distribution distribution_;
  /// For each dimension, what this rank holds of it.
  std::vector<std::vector<Interval>> held_;
  Shape slice_;
  int shard_count_ = 1;
  Interval flat_;
  bool is_first_copy_ = true;
};

}  // namespace weft::distributed
