// RoPE as transformers applies it: by cosines and sines that the model has computed for each token.
#include <absl/strings/str_cat.h>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/blocks.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/python/operators/built_in.h"

namespace weft::python {
namespace {

using dsl::In;

/// Multiplies each pair (a, b) by the matrix [[aa, -sign · ab], [sign · ba, bb]].
void rotate_halves_kernel(dsl::Out new_a, dsl::Out new_b, In a, In b, In aa, In ab, In ba, In bb,
                          dsl::Scalar sign, const Shape& tile) {
  for (const dsl::Indices at : ops::element_tiles(new_a, tile)) {
    const dsl::Tile first = a.load(at, tile).to(f32);
    const dsl::Tile second = b.load(at, tile).to(f32);
    const dsl::Tile new_first = first * aa.load(at, tile) - sign * second * ab.load(at, tile);
    const dsl::Tile new_second = second * bb.load(at, tile) + sign * first * ba.load(at, tile);
    new_a.store(at, new_first);
    new_b.store(at, new_second);
  }
}

/// q and k are [batch, length, heads, d]. Of their first 2 · `pairs` channels, i turns with i + `pairs`.
/// `cos` and `sin` are [batch or 1, length, width], with a value for each of those channels or for each pair.
/// The transposed rotation gives the gradient.
std::array<Tensor, 2> rope(const Tensor& q, const Tensor& k, const Tensor& cos, const Tensor& sin,
                           int64_t pairs, bool transposed) {
  ops::Check check("rope");
  check.floats("cos", cos, Shape(3, ops::Check::kAny));
  check.floats("sin", sin, cos.shape());
  const int64_t width = cos.size(2);
  if (width != pairs && width != 2 * pairs)
    throw ShapeError(check.message(absl::StrCat("cos has ", width, " channels, for ", pairs, " pairs")));

  const auto rotated = [&](const char* name, const Tensor& x) {
    check.floats(name, x, Shape(4, ops::Check::kAny));
    Tensor out = Tensor::empty_like(x);
    const auto half = [&](const Tensor& heads, int64_t which) {
      return heads.slice(3, which * pairs, (which + 1) * pairs);
    };
    const auto factor = [&](const Tensor& table, int64_t which) {
      return half(table.reshape({table.size(0), table.size(1), 1, width}), width == pairs ? 0 : which)
          .broadcast({x.size(0), x.size(1), x.size(2), pairs});
    };
    for (const auto& [v, tile] : ops::element_blocks({half(out, 0), half(out, 1), half(x, 0), half(x, 1),
                                                      factor(cos, 0), factor(sin, transposed ? 1 : 0),
                                                      factor(sin, transposed ? 0 : 1), factor(cos, 1)}))
      launch(rotate_halves_kernel, v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7], transposed ? -1.0F : 1.0F,
             tile);
    if (2 * pairs < x.size(3))
      ops::copy(x.slice(3, 2 * pairs, x.size(3)), out.slice(3, 2 * pairs, x.size(3)));
    return out;
  };
  return {rotated("q", q), rotated("k", k)};
}

}  // namespace

void add_rope(Operators& operators) { operators.add("rope", rope); }

}  // namespace weft::python
