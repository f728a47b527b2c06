// Learning-rate schedules. Each is a function of the step, counted from 0, and has no other state.
#pragma once

#include <cstdint>
#include <functional>

namespace weft::optim {

using Schedule = std::function<double(int64_t step)>;

Schedule constant(double rate);

/// A line that reaches `to` at step `steps`, and stays there.
Schedule linear(double from, double to, int64_t steps);

/// Half a cosine that reaches `to` at step `steps`, and then starts again.
Schedule cosine(double from, double to, int64_t steps);

/// Rises in `steps` equal steps to the first rate of `schedule`, which goes on from the last of them.
Schedule with_warmup(int64_t steps, Schedule schedule);

}  // namespace weft::optim
