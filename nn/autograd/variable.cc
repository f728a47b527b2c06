#include "weft/nn/autograd/variable.h"

#include "weft/dsl/error.h"
#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::nn {

struct Gradient::Sum {
  Shape shape;
  DType dtype;
  Device device;
  Tensor value;
  bool shared = false;
};

Gradient::Gradient(const Tensor& of, DType dtype)
    : sum_(std::make_shared<Sum>(Sum{of.shape(), dtype, of.device()})) {}

DType Gradient::dtype() const {
  if (!wanted()) throw ValueError("Gradient::dtype: this gradient is not wanted, so it has none");
  return sum_->dtype;
}

void Gradient::add(const Tensor& contribution) const {
  if (!wanted()) return;
  if (!contribution.defined()) throw ValueError("Gradient::add: the contribution is absent");
  if (contribution.shape() != sum_->shape) {
    throw ShapeError("a gradient has shape " + to_string(contribution.shape()) + ", its variable has " +
                     to_string(sum_->shape));
  }
  if (!sum_->value.defined() && contribution.dtype() == sum_->dtype && contribution.is_contiguous()) {
    sum_->value = contribution;
  } else {
    ops::add_into(contribution, destination());
  }
}

void Gradient::add_shared(const Tensor& contribution) const {
  add(contribution);
  if (wanted()) sum_->shared = sum_->value.data() == contribution.data();
}

ops::Destination Gradient::destination() const {
  if (!wanted()) return {};
  const bool accumulate = sum_->value.defined();
  if (!accumulate || sum_->shared) {
    const Tensor own = Tensor::empty(sum_->shape, sum_->dtype, sum_->device);
    if (accumulate) ops::copy(sum_->value, own);
    sum_->value = own;
    sum_->shared = false;
  }
  return {sum_->value, accumulate};
}

Tensor Gradient::value() const { return wanted() ? sum_->value : Tensor(); }

Tensor Gradient::take() const {
  Tensor taken = value();
  clear();
  return taken;
}

void Gradient::clear() const {
  if (!wanted()) return;
  sum_->value = {};
  sum_->shared = false;
}

}  // namespace weft::nn
