#include "python/stacks/hooks.hpp"

namespace aco::stacks {

void note_coroutines(PyThreadState*, OpenStep&) noexcept {}

std::function<void(Recorder&)> prepare_sampler(size_t, uint64_t, double) { return {}; }

}  // namespace aco::stacks
