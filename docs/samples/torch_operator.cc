// The operator of pytorch.md. tests/python/test_load.py loads it.
#include "weft/python/operator.h"

using namespace weft;
using namespace weft::dsl;

void product_kernel(In a, In b, Scalar factor, Out out) {
  for (Scalar first : tiles(a.size(0), 256))
    out.store({first}, factor * a.load({first}, {256}) * b.load({first}, {256}));
}

Tensor product(const Tensor& a, const Tensor& b, float factor) {
  Tensor out = Tensor::empty_like(a);
  launch(product_kernel, a, b, factor, out);
  return out;
}

std::array<Tensor, 2> product_backward(const Tensor& dout, const Tensor& a, const Tensor& b, float factor) {
  return {product(dout, b, factor), product(dout, a, factor)};
}

void weft_define_operators(python::Operators& operators) {
  operators.add("product", product, product_backward);
}
