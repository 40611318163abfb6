#pragma once

// Finds the step and span that a context is in, as python/scopes.hpp does, but from another thread.

#include <optional>

#include "python/node.hpp"
#include "python/stacks/frames.hpp"

namespace aco::stacks {

struct Scope {
  int64_t step_id = kNull, span_id = kNull;
  uint32_t place = 0;  // The step's, on the board. 0 outside steps.
};

std::optional<python::Node> read_node(const OwnMemory& memory, Address node);

// `frames` are those that run in the context. They tell which generators' scopes count.
Scope scope_in(const OwnMemory& memory, Address context, uint64_t generation, const Frames& frames);

// Whether that generator or coroutine is among the frames.
bool has_generator(const Frames& frames, Address generator) noexcept;

}  // namespace aco::stacks
