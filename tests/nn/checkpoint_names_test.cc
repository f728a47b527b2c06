// The transforms between a parameter and a checkpoint's tensors.
#include "weft/nn/models/checkpoint_names.h"

#include <numeric>

#include "weft/dsl/error.h"
#include "weft/nn/models/arrangement.h"
#include "weft/nn/models/pretrained.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/matchers.h"

namespace weft::test {
namespace {

using testing::ElementsAreArray;
using testing::HasSubstr;

/// A weight whose elements count up from 0, and the tensor that `translation` makes of it.
struct TransformCase {
  std::string translation;
  Shape shape;
  std::vector<nn::RowPart> parts;
  Shape stored_shape;
  std::vector<float> stored;
};

void expect_saved_and_read(const TransformCase& c) {
  SCOPED_TRACE(c.translation);
  const nn::Spelling spelling = nn::CheckpointNames{{{"w", c.translation}}}.spell("w", c.shape, c.parts);
  const std::vector<nn::Weight> weights{{.name = "w", .shape = c.shape, .spellings = {spelling}}};
  std::vector<float> values(element_count(c.shape));
  std::iota(values.begin(), values.end(), 0.0F);
  const auto provide = [&](const nn::Weight&) {
    return Tensor::from_floats(values, c.shape, f32, Device::cpu());
  };
  const auto config = nn::read_config(nn::Json::read(test_data("llama") / "config.json"));
  const TemporaryFolder folder;
  nn::save_pretrained(*config, weights, provide, folder.path(), {});

  const auto& [name, shape] = spelling.back();
  EXPECT_EQ(shape, c.stored_shape);
  const Array expected(c.stored_shape, {c.stored.begin(), c.stored.end()});
  EXPECT_THAT(nn::SafetensorsFile(folder / "model.safetensors").load(name, Device::cpu()),
              IsExactly(expected));
  EXPECT_THAT(nn::checkpoint_tensors(weights, provide).back().tensor, IsExactly(expected));

  const nn::WeightSource source = nn::checkpoint_weights(*config, weights, folder.path());
  for (int64_t begin = 0; begin < std::ssize(values); ++begin) {
    for (int64_t end = begin + 1; end <= std::ssize(values); ++end) {
      const Tensor out = Tensor::empty({end - begin}, f32, Device::cpu());
      source("w", out, begin);
      ASSERT_THAT(out.to_floats(), ElementsAreArray(values.begin() + begin, values.begin() + end));
    }
  }
}

TEST(CheckpointNames, TransformsAreAppliedInSavingAndUndoneInReadingAnyRange) {
  const std::vector<nn::RowPart> halves{{"gate", 2}, {"up", 2}};
  for (const TransformCase& c :
       std::vector<TransformCase>{{"t|interleave|transpose",
                                   {2, 4, 2},
                                   halves,
                                   {2, 2, 4},
                                   {0, 4, 2, 6, 1, 5, 3, 7, 8, 12, 10, 14, 9, 13, 11, 15}},
                                  {"t|interleave", {2, 4}, halves, {2, 4}, {0, 2, 1, 3, 4, 6, 5, 7}},
                                  {"t|transpose", {1, 2, 3}, {}, {1, 3, 2}, {0, 3, 1, 4, 2, 5}}})
    expect_saved_and_read(c);
}

TEST(CheckpointNames, OnlyTheExpertsThatARangeTouchesAreRead) {
  const nn::Spelling spelling = nn::CheckpointNames{{{"w", "t|transpose"}}}.spell("w", {5, 2, 3}, {});
  std::vector<int64_t> ranges;
  const auto read = [&](int64_t offset, const Tensor& out) {
    ranges.insert(ranges.end(), {offset, offset + out.elements()});
  };
  nn::read_arranged(spelling[0].arrangement, read, 8, Tensor::empty({5}, f32, Device::cpu()));
  EXPECT_THAT(ranges, testing::ElementsAre(6, 18));
}

TEST(CheckpointNames, ATransformThatDoesNotFitIsNamed) {
  for (const char* translation : {"t|interleave", "t|transpose"}) {
    const nn::CheckpointNames names{{{"w", translation}}};
    const auto spell = [&] { static_cast<void>(names.spell("w", {2, 4}, {})); };
    EXPECT_THAT(message_of<InternalError>(spell), HasSubstr(translation + std::string(" does not fit w")));
  }
}

}  // namespace
}  // namespace weft::test
