# shellcheck shell=bash
# Starts ranks for tests: as root too, on fewer cores than ranks, and never for long. Source it.
launch() {
  timeout 900 mpirun --allow-run-as-root --oversubscribe --mca btl self,vader --mca mpi_yield_when_idle 1 \
    --mca btl_vader_single_copy_mechanism none "$@" </dev/null
}
