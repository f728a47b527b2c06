#include "weft/distributed/regions.h"

#include <absl/strings/str_cat.h>

#include "weft/distributed/parallel/aliases.h"
#include "weft/distributed/parallel/anchors.h"
#include "weft/distributed/scope.h"
#include "weft/nn/autograd/tape.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::distributed {
namespace {

/// Counted from the first.
int checked_dimension(const char* op, const nn::Variable& x, int dimension) {
  ops::Check check(op);
  check.present("x", x.value());
  const int rank = x.value().rank();
  if (dimension < -rank || dimension >= rank) {
    throw ShapeError(check.message(
        absl::StrCat("x has shape ", to_string(x.value().shape()), ", needs a dimension ", dimension)));
  }
  return dimension < 0 ? dimension + rank : dimension;
}

Tensor summed(const Tensor& x, const Communicator& group, const std::string& what) {
  Tensor sum = Tensor::empty_like(x);
  group.all_reduce(ops::contiguous(x), sum, what);
  return sum;
}

/// Records the step that adds all ranks' `partial` to `total`.
void record_sum(const nn::Gradient& partial, const nn::Gradient& total, const Communicator& group,
                const std::string& name) {
  nn::Tape::record([=] {
    anchor_gradients(group, {&partial, 1}, name);
    if (const Tensor own = partial.take(); own.defined()) total.add(summed(own, group, name + "'s gradient"));
  });
  ++pass_state(group).recorded;
}

Tensor own_slice(const Tensor& x, int dimension, const Communicator& group) {
  const int64_t size = x.size(dimension) / group.size();
  return ops::contiguous(x.slice(dimension, group.rank() * size, (group.rank() + 1) * size));
}

Tensor joined(const Tensor& x, int dimension, const Communicator& group, const std::string& what) {
  Shape shape = x.shape();
  const int64_t before = element_count(Shape(shape.begin(), shape.begin() + dimension));
  const int64_t rest = element_count(Shape(shape.begin() + dimension, shape.end()));
  const Tensor parts = Tensor::empty({group.size(), before, rest}, x.dtype(), x.device());
  group.all_gather(ops::contiguous(x), parts, what);
  shape[dimension] *= group.size();
  return ops::contiguous(parts.transposed(0, 1)).reshape(shape);
}

}  // namespace

nn::Variable copy_to(const nn::Variable& x, const Communicator& group) {
  checked_dimension("copy_to", x, 0);
  if (group.size() == 1 || !nn::Tape::tracks(x)) return x;
  const nn::Gradient partial(x.value(), x.gradient().dtype());
  record_sum(partial, x.gradient(), group, "copy_to");
  return nn::Variable(x.value(), partial);
}

nn::Variable reduce_from(const nn::Variable& x, const Communicator& group) {
  checked_dimension("reduce_from", x, 0);
  if (group.size() == 1) return x;
  const Tensor sum = summed(x.value(), group, "reduce_from");
  if (!nn::Tape::tracks(x)) return nn::Variable(sum);
  return record_collective(group, "reduce_from", sum,
                           [dx = x.gradient()](const Tensor& dout) { dx.add_shared(dout); });
}

nn::Variable scatter_to(const nn::Variable& x, int dimension, const Communicator& group) {
  dimension = checked_dimension("scatter_to", x, dimension);
  if (const int64_t size = x.value().size(dimension); size == 0 || size % group.size() != 0) {
    throw ShapeError(absl::StrCat("scatter_to: x has shape ", to_string(x.value().shape()),
                                  ", needs dimension ", dimension, " to divide into ", group.size(),
                                  " parts that are not empty"));
  }
  const Tensor slice = own_slice(x.value(), dimension, group);
  if (!nn::Tape::tracks(x)) return nn::Variable(slice);
  return record_collective(group, "scatter_to", slice,
                           [group, dimension, dx = x.gradient()](const Tensor& dout) {
                             dx.add(joined(dout, dimension, group, "scatter_to's gradient"));
                           });
}

nn::Variable gather_from(const nn::Variable& x, int dimension, const Communicator& group) {
  dimension = checked_dimension("gather_from", x, dimension);
  const Tensor whole = joined(x.value(), dimension, group, "gather_from");
  if (!nn::Tape::tracks(x)) return nn::Variable(whole);
  return record_collective(group, "gather_from", whole,
                           [group, dimension, dx = x.gradient()](const Tensor& dout) {
                             dx.add_shared(own_slice(dout, dimension, group));
                           });
}

void copy_parameters_to(nn::Module& module, const Communicator& group) {
  require_equal_aliases(module);
  module.map_parameters([&](const std::string& name, const nn::Parameter& original) {
    if (!nn::Tape::tracks(original)) return original;
    nn::Parameter copy = original.with_value(original.value());
    record_sum(copy.gradient(), original.gradient(), group, name);
    return copy;
  });
}

}  // namespace weft::distributed
