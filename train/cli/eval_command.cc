// `weft eval`.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <ostream>

#include "weft/dsl/error.h"
#include "weft/train/cli/commands.h"
#include "weft/train/cli/setup.h"
#include "weft/train/evaluate.h"
#include "weft/train/memory.h"
#include "weft/train/metrics.h"

namespace weft::train {
namespace {

constexpr int64_t kEvalTokensAtOnce = 8192;

}  // namespace

void run(const EvalArguments& arguments, const Console& console) {
  Setup setup(arguments.model, console, nn::Purpose::inference);
  const PackedRows rows = setup.read(arguments.data);
  const LoadedModel loaded = setup.load_for_inference();
  const int64_t micro_batch =
      arguments.data.micro_batch.value_or(std::max<int64_t>(kEvalTokensAtOnce / setup.seq(), 1));
  Evaluation evaluation;
  with_memory_advice("a smaller --micro-batch, a shorter --seq or more ranks would need less",
                     [&] { evaluation = evaluate(loaded.sharded, rows, micro_batch); });
  if (!std::isfinite(evaluation.loss))
    throw ValueError("the loss is not finite: the weights may hold a NaN or an infinity");
  console.results << absl::StrFormat(R"({"loss": %s, "perplexity": %s, "tokens": %d})",
                                     json_number(evaluation.loss), json_number(std::exp(evaluation.loss)),
                                     evaluation.targets)
                  << '\n';
}

}  // namespace weft::train
