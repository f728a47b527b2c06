// The steps of an expert layer as differentiable functions, for a layer that has more in it than
// `experts` fuses. Between `dispatch` and `combine`, activations are the R rows of a DispatchPlan.
#pragma once

#include "weft/nn/autograd/variable.h"
#include "weft/ops/quant/packed_experts.h"

namespace weft::nn {

Variable dispatch(const Variable& x, const ops::DispatchPlan& plan);
Variable combine(const Variable& rows, const ops::DispatchPlan& plan, const Variable& routing);

/// Each group's rows times the transpose of its matrix in `weights` [E,N,K].
Variable grouped_linear(const Variable& rows, const Variable& weights, const ops::RowGroups& groups);
Variable grouped_linear(const Variable& rows, const ops::PackedWeights& weights,
                        const ops::RowGroups& groups);

/// The whole layer on packed weights, which get no gradient.
Variable experts(const Variable& x, const ops::DispatchPlan& plan, const Variable& routing,
                 const ops::PackedExperts& weights);

}  // namespace weft::nn
