// `weft eval`.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <ostream>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/train/cli/commands.h"
#include "weft/train/cli/setup.h"
#include "weft/train/document_losses.h"
#include "weft/train/evaluate.h"
#include "weft/train/memory.h"
#include "weft/train/metrics.h"

namespace weft::train {
namespace {

constexpr int64_t kEvalTokensAtOnce = 8192;

constexpr const char* kEvalMemoryAdvice =
    "a smaller --micro-batch, a shorter --seq or more ranks would need less";

/// Without targets, or if it is not finite, a loss is null.
void print_documents(const std::vector<Evaluation>& documents, std::ostream& out) {
  for (int64_t number = 0; const Evaluation& document : documents) {
    const double loss = document.targets > 0 ? document.loss : NAN;
    out << absl::StrFormat(R"({"document": %d, "loss": %s, "perplexity": %s, "tokens": %d})", number++,
                           json_number(loss), json_number(std::exp(loss)), document.targets)
        << '\n';
  }
}

}  // namespace

void run(const EvalArguments& arguments, const Console& console) {
  Setup setup(arguments.model, console, nn::Purpose::inference);
  const PackedRows rows = setup.read(arguments.data);
  const LoadedModel loaded = setup.load_for_inference();
  const int64_t micro_batch =
      arguments.data.micro_batch.value_or(std::max<int64_t>(kEvalTokensAtOnce / setup.seq(), 1));
  if (arguments.data.per_record) {
    return with_memory_advice(kEvalMemoryAdvice, [&] {
      print_documents(evaluate_documents(loaded.sharded, rows, micro_batch), console.results);
    });
  }
  Evaluation evaluation;
  with_memory_advice(kEvalMemoryAdvice, [&] { evaluation = evaluate(loaded.sharded, rows, micro_batch); });
  if (!std::isfinite(evaluation.loss))
    throw ValueError("the loss is not finite: the weights may hold a NaN or an infinity");
  console.results << absl::StrFormat(R"({"loss": %s, "perplexity": %s, "tokens": %d})",
                                     json_number(evaluation.loss), json_number(std::exp(evaluation.loss)),
                                     evaluation.targets)
                  << '\n';
}

}  // namespace weft::train
