#include "weft/tests/dsl/probe.h"

#include <algorithm>
#include <random>
#include <span>

#include "weft/tests/support/matchers.h"

namespace weft::test {
namespace {

using namespace dsl;

constexpr int64_t kCapacity = int64_t{1} << 18;

struct Expectation {
  Array values;
  double tolerance;
  Location location;
  bool floats;
  int64_t offset;
};

/// What the host learns while the kernel is traced.
struct Record {
  std::vector<float> floats;
  std::vector<int64_t> integers;
  std::vector<Expectation> expectations;
  int64_t written = 0;
};

class TracingProbe final : public Probe {
 public:
  TracingProbe(Record& record, In floats, In integers, Out float_results, Out integer_results)
      : record_(record),
        floats_(floats),
        integers_(integers),
        float_results_(float_results),
        integer_results_(integer_results) {}

  Tile input(const Array& values, DType dtype) override {
    const auto append = [&](auto& pool, const In& view) {
      const int64_t offset = round_up(std::ssize(pool), 4);
      pool.resize(offset);
      pool.insert(pool.end(), values.values.begin(), values.values.end());
      return view.load({offset}, {element_count(values.shape)}).reshape(values.shape).to(dtype);
    };
    return is_float(dtype) ? append(record_.floats, floats_) : append(record_.integers, integers_);
  }

  void expect(const Tile& tile, const Array& expected, double tolerance, Location location) override {
    const testing::ScopedTrace trace(location.file_name(), static_cast<int>(location.line()), "");
    ASSERT_EQ(tile.shape(), expected.shape);
    const bool floats = is_float(tile.dtype());
    const int64_t count = element_count(tile.shape());
    (floats ? float_results_ : integer_results_).store({record_.written}, tile.reshape({count}));
    record_.expectations.push_back({expected, tolerance, location, floats, record_.written});
    record_.written += round_up(count, 4);
  }

 private:
  Record& record_;
  In floats_;
  In integers_;
  Out float_results_;
  Out integer_results_;
};

template <class T>
void upload(const std::vector<T>& values, const Tensor& pool) {
  pool.slice(0, 0, std::ssize(values)).upload(std::as_bytes(std::span(values)));
}

}  // namespace

Array tabulate(const Shape& shape, const std::function<double(const Shape&)>& element) {
  Array array = Array::filled(shape);
  Shape index(shape.size());
  for (double& value : array.values) {
    value = element(index);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
  return array;
}

Array map(Array array, const std::function<double(double)>& function) {
  std::ranges::transform(array.values, array.values.begin(), function);
  return array;
}

Array whole_numbers(const Shape& shape, int64_t low, int64_t high, uint32_t seed) {
  std::mt19937_64 random(seed);
  return tabulate(shape, [&](const Shape& /*index*/) {
    return static_cast<double>(low + static_cast<int64_t>(random() % static_cast<uint64_t>(high - low + 1)));
  });
}

double at(const Array& array, const Shape& index) {
  int64_t number = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) number = number * array.shape[axis] + index[axis];
  return array.values.at(number);
}

void probe(Device device, int warps, const std::function<void(Probe&)>& body) {
  const auto pool = [&](DType dtype) { return Tensor::empty({kCapacity}, dtype, device); };
  const Tensor floats = pool(f32);
  const Tensor integers = pool(i64);
  const Tensor float_results = pool(f32);
  const Tensor integer_results = pool(i64);
  Record record;
  const auto kernel = [&](In float_inputs, In integer_inputs, Out float_outputs, Out integer_outputs) {
    for ([[maybe_unused]] Scalar instance : grid(1).warps(warps)) {
      TracingProbe tracing(record, float_inputs, integer_inputs, float_outputs, integer_outputs);
      body(tracing);
    }
    // The inputs are known only now, which is still before the kernel runs.
    upload(record.floats, floats);
    upload(record.integers, integers);
  };
  launch(kernel, floats, integers, float_results, integer_results);

  EXPECT_FALSE(record.expectations.empty());
  for (const auto& [values, tolerance, location, is_float, offset] : record.expectations) {
    const testing::ScopedTrace trace(location.file_name(), static_cast<int>(location.line()),
                                     testing::Message()
                                         << to_string(values.shape) << ", " << warps << " warps");
    const Tensor actual =
        (is_float ? float_results : integer_results).slice(0, offset, offset + std::ssize(values.values));
    EXPECT_THAT(actual.reshape(values.shape), IsClose(values, tolerance));
  }
}

}  // namespace weft::test
