// The gated delta rule token by token, in doubles.
#pragma once

#include <cstdint>
#include <vector>

#include "weft/ops/delta/delta_rule.h"
#include "weft/tests/support/array.h"

namespace weft::test::reference {

struct DeltaArrays {
  Array q, k, v, log_decay, beta;
};

struct DeltaResults {
  Array out;
  DeltaArrays gradients;  ///< Of Σ out·dout.
};

DeltaResults delta_rule(const DeltaArrays& in, const std::vector<int64_t>& boundaries,
                        const ops::DeltaRuleOptions& options, const Array& dout);

}  // namespace weft::test::reference
