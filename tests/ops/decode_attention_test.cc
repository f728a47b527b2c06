#include <cstdint>
#include <vector>

#include "weft/ops/attention/decode.h"
#include "weft/tests/ops/common.h"
#include "weft/tests/ops/reference.h"

namespace weft::test {
namespace {

struct DecodeCase {
  DType dtype;
  int64_t heads, key_size, value_size;
  int64_t window = 0;
  bool has_sinks = false;
};

/// Three texts in a cache of four slots, whose unused room holds NaN. The longest takes three splits.
void expect_decoding(const DecodeCase& c, Device device) {
  const std::vector<int64_t> slots{3, 0, 2};
  const std::vector<int64_t> lengths{1, 530, 256};
  constexpr int64_t kRoom = 540;
  const ops::KvCache cache{Tensor::empty({4, kRoom, 2, c.key_size}, c.dtype, device),
                           Tensor::empty({4, kRoom, 2, c.value_size}, c.dtype, device)};
  const Tensor q = randn({3, c.heads, c.key_size}, Seed{1}, device, c.dtype);
  const ops::AttentionOptions options{
      .window = c.window, .sinks = c.has_sinks ? randn({c.heads}, Seed{9}, device, f32, 4) : Tensor()};
  std::vector<ops::Qkv> texts;
  for (uint32_t text = 0; text < 3; ++text) {
    const int64_t length = lengths[text];
    const auto& [query, k, v] = texts.emplace_back(
        q.slice(0, text, text + 1), randn({length, 2, c.key_size}, Seed{2 + text}, device, c.dtype),
        randn({length, 2, c.value_size}, Seed{5 + text}, device, c.dtype));
    const Tensor slot = integers(std::vector(length, slots[text]), device);
    ops::append_to_cache(k, v, {slot, ops::PackedLayout({0, length}, device).positions(), length}, cache);
  }
  const Tensor out = ops::decode_attention(
      q, cache, {integers(slots, device), integers({0, 529, 255}, device), 530}, options);

  for (int64_t text = 0; text < 3; ++text) {
    const int64_t length = lengths[text];
    const auto exact = [](const Tensor& x) { return Array(x).to(Device::cpu()); };
    const ops::Qkv whole{exact(texts[text].q).broadcast({length, c.heads, c.key_size}), exact(texts[text].k),
                         exact(texts[text].v)};
    const Tensor expected =
        ops::attention(whole, ops::PackedLayout({0, length}, Device::cpu()),
                       {.window = c.window, .sinks = c.has_sinks ? exact(options.sinks) : Tensor()})
            .out;
    const Tensor own = out.slice(0, text, text + 1);
    EXPECT_THAT(own, IsClose(expected.slice(0, length - 1, length),
                             tolerance(c.dtype, length + c.key_size, /*roundings=*/2)))
        << "text " << text;
    EXPECT_THAT(own, IsExactly(ops::attention_of_last(texts[text], options))) << "text " << text << " alone";
  }
}

TEST_P(EveryBackend, DecodingGivesEachTextWhatItWouldGetAlone) {
  expect_decoding({bf16, 6, 64, 32}, device());
}

TEST_P(EveryBackend, DecodingKeepsToAWindowOfSeveralSplits) {
  expect_decoding({f32, 2, 10, 10, 300}, device());
}

TEST_P(EveryBackend, DecodingCountsASinkOnceInAllSplits) {
  expect_decoding({f32, 4, 10, 10, 0, /*has_sinks=*/true}, device());
}

TEST_P(EveryBackend, DecodingTakesALatentCacheWhoseValuesArePartOfItsKeys) {
  constexpr int64_t kLength = 35;
  const Tensor q = randn({1, 3, 576}, Seed{1}, device(), bf16);
  const Tensor k = randn({kLength, 1, 576}, Seed{2}, device(), bf16);
  const Tensor room = Tensor::empty({1, 40, 1, 576}, bf16, device());
  const ops::KvCache cache{room, room.slice(3, 0, 512)};
  ops::append_to_cache(k, {},
                       {Tensor::zeros({kLength}, i32, device()),
                        ops::PackedLayout({0, kLength}, device()).positions(), kLength},
                       cache);
  const Tensor out =
      ops::decode_attention(q, cache, {integers({0}, device()), integers({kLength - 1}, device()), kLength});

  const Tensor keys = k.select(1, 0);
  const Array scores = reference::matmul(q.select(0, 0), reference::transposed(keys));
  EXPECT_THAT(out.select(0, 0),
              IsClose(reference::matmul(reference::softmax(1.0 / 24 * scores), keys.slice(1, 0, 512)),
                      tolerance(bf16, kLength + 576, /*roundings=*/2)));
}

TEST(Decoding, ErrorsNameTheCause) {
  const ops::KvCache cache{blank({2, 4, 1, 8}), blank({2, 4, 1, 8})};
  const auto decode = [&](int64_t places, int64_t longest) {
    return [=] {
      ops::decode_attention(blank({3, 1, 8}), cache, {blank({places}, i32), blank({3}, i32), longest});
    };
  };
  EXPECT_THAT(message_of<ShapeError>(decode(2, 4)), testing::HasSubstr("slots has shape [2]"));
  EXPECT_THAT(message_of<ValueError>(decode(3, 5)), testing::HasSubstr("the longest text is 5"));
}

}  // namespace
}  // namespace weft::test
