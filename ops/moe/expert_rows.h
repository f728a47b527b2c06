// Rows that are sorted by expert, and the two ways to get them.
#pragma once

#include <cstdint>
#include <span>

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/moe/dispatch.h"
#include "weft/ops/moe/route.h"

namespace weft::ops {

/// A float [R,N] whose rows are sorted by expert. It comes only from `Dispatched` or `ReceivedExpertRows`, so
/// its offsets can be trusted without reading them.
class ExpertRows {
 public:
  [[nodiscard]] const Tensor& values() const { return values_; }
  [[nodiscard]] int64_t experts() const { return groups_.offsets().defined() ? groups_.count() : 0; }
  /// Holds the offsets. It is empty if there is no expert.
  [[nodiscard]] const RowGroups& groups() const { return groups_; }

  /// Other values [R,M] for the same rows.
  [[nodiscard]] ExpertRows with_values(const Tensor& values) const;

 private:
  friend class Dispatched;
  friend class ReceivedExpertRows;
  ExpertRows(Tensor values, RowGroups groups);

  Tensor values_;
  RowGroups groups_;
};

/// Tokens x [T,H] on their way through the experts: each is copied once for each choice of a routing.
class Dispatched {
 public:
  Dispatched(const Tensor& x, const Routing& routing, int64_t experts);

  [[nodiscard]] const DispatchPlan& plan() const { return plan_; }
  [[nodiscard]] const ExpertRows& rows() const { return rows_; }
  /// f32 [T,k]
  [[nodiscard]] const Tensor& weights() const { return weights_; }
  /// The same rows under other weights, f32 [T,k].
  [[nodiscard]] Dispatched with_weights(const Tensor& weights) const;

  /// As in dispatch.h. `y` has the rows' dtype.
  [[nodiscard]] Tensor combine(const Tensor& y) const;
  [[nodiscard]] CombineGradients combine_backward(const Tensor& dout, const Tensor& y,
                                                  CombineWanted wanted = {},
                                                  CombineStrategy strategy = CombineStrategy::serial) const;
  /// x's gradient from that of the rows.
  [[nodiscard]] Tensor backward(const Tensor& drows) const { return dispatch_backward(drows, plan_); }

 private:
  DispatchPlan plan_;
  ExpertRows rows_;
  Tensor weights_;
};

/// Consecutive experts, such as those that one rank owns.
struct ExpertRange {
  int64_t begin = 0;
  int64_t count = 0;
};

/// Rows x [M,H] that were sent to the owner of some experts, each with the global id of its expert. An id
/// outside the range is a ValueError, so an owner of no experts takes no rows.
class ReceivedExpertRows {
 public:
  ReceivedExpertRows(const Tensor& x, std::span<const int64_t> ids, ExpertRange owned);
  /// Waits for the device, to read the integer `ids` [M].
  ReceivedExpertRows(const Tensor& x, const Tensor& ids, ExpertRange owned);

  /// Treats each row as a token with one choice among the owned experts, so `fused_experts` can take x as it
  /// is. It is empty if there is no expert.
  [[nodiscard]] const DispatchPlan& plan() const { return plan_; }
  /// A copy of x that is sorted by expert.
  [[nodiscard]] ExpertRows grouped() const { return {sort_gradient(x_), plan_.groups}; }

  /// Puts sorted rows [M,N] back in the order of arrival. It applies no weights.
  [[nodiscard]] Tensor restore(const Tensor& y) const;
  /// The inverse.
  [[nodiscard]] Tensor sort_gradient(const Tensor& dout) const;

 private:
  Tensor x_;
  DispatchPlan plan_;
};

}  // namespace weft::ops
