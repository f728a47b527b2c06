// Learning-rate schedules. Each is a function of the step, counted from 0, and has no other state: to save
// and restore its position is to save and restore the step.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace weft::optim {

using Schedule = std::function<double(int64_t step)>;

Schedule constant(double rate);

/// A line that reaches `to` at step `steps`, and stays there.
Schedule linear(double from, double to, int64_t steps);

/// Half a cosine that reaches `to` at step `steps`, and then starts again.
Schedule cosine(double from, double to, int64_t steps);

/// from · gamma^step.
Schedule exponential(double from, double gamma);

/// Falls by the factor `gamma` after each `steps` steps.
Schedule stepped(double from, double gamma, int64_t steps);

/// The schedule of "Attention Is All You Need". With s = step + 1, it is factor · width^-0.5 · min(s^-0.5, s
/// · warmup^-1.5).
Schedule noam(double factor, int64_t width, int64_t warmup);

/// These combine one or more schedules.
Schedule product(std::vector<Schedule> schedules);
Schedule sum(std::vector<Schedule> schedules);
Schedule mean(std::vector<Schedule> schedules);

/// Stays at the first rate of `schedule` for `steps` steps, and then follows it. Between a warm-up and a
/// decay, that is the warm-up-stable-decay (WSD) schedule.
Schedule with_plateau(int64_t steps, Schedule schedule);

/// Rises in `steps` equal steps to the first rate of `schedule`, which goes on from the last of them.
Schedule with_warmup(int64_t steps, Schedule schedule);

}  // namespace weft::optim
