#include "weft/dsl/list.h"

#include <absl/strings/str_cat.h>

#include "weft/dsl/builder.h"
#include "weft/dsl/math.h"
#include "weft/dsl/trace.h"

namespace weft::dsl {

DType ViewList::dtype() const { return In(parameter_).dtype(); }

Scalar ViewList::size(Location location) const { return table().size(0, location); }

Segment ViewList::segment(const Operand& index) const {
  // The table counts elements. The mask changes nothing, but shows the compiler that they are whole vectors.
  const bool aligned = Tracer::current().kernel().parameters.at(parameter_).aligned;
  const int64_t vector = aligned ? ir::Parameter::kVectorBytes / size_of(dtype()) : 1;
  const In row = table()[index];
  return {row.at({+kBegin}) & -vector, row.at({+kEnd}) & -vector};
}

// The host builds the table before it knows the extent. So view i starts at instance i + (the elements before
// it) / extent, which leaves it enough instances and at most one too many. Each instance finds its view by a
// binary search.
Grid<std::array<Scalar, 2>> tiles(const ViewList& list, int64_t extent, Location location) {
  if (extent <= 0)
    Builder("tiles", location).refuse(absl::StrCat("the extent is ", extent, ", needs to be positive"));
  const auto first_instance = [=](const Scalar& view) {
    return view + list.table().at({view, +ViewList::kElementsBefore}) / extent;
  };
  const auto decode = [=](const Scalar& instance) {
    Scalar view = zeros({}, i64);
    Scalar end = list.size();
    repeat_while([&] { return end - view > 1; },
                 [&] {
                   const Scalar middle = (view + end) >> 1;
                   const Scalar reached = first_instance(middle) <= instance;
                   view = where(reached, middle, view);
                   end = where(reached, end, middle);
                 });
    return std::array{view, (instance - first_instance(view)) * extent};
  };
  const Scalar count = list.size() + scalar_argument(list.parameter_ + 2) / extent;
  return {count, count, decode, location};
}

}  // namespace weft::dsl
