#include "python/stacks/frames.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "collectors/stacks/book.hpp"
#include "python/stacks/interpreter.hpp"

namespace aco::stacks {
namespace {

// A frame that has returned stays in memory as it was, and a stale pointer can lead to it. This
// removes it with all inside it.
void remove_returned(Frames& frames) {
  const auto has_returned = [](const Frame& frame) {
    return frame.code->bytecode.is_return(frame.instruction);
  };
  frames.erase(frames.begin(), std::find_if(frames.rbegin(), frames.rend(), has_returned).base());
}

bool is_generator_type(Address type) noexcept {
  return type == address_of(&PyCoro_Type) || type == address_of(&PyGen_Type) ||
         type == address_of(&PyAsyncGen_Type);
}

Address top_frame_of(const OwnMemory& memory, Address thread) noexcept {
#if PY_VERSION_HEX >= 0x030D0000
  return memory.word_at(thread + offsetof(PyThreadState, current_frame));
#else
  const Address c_frame = memory.word_at(thread + offsetof(PyThreadState, cframe));
  return c_frame ? memory.word_at(c_frame + offsetof(_PyCFrame, current_frame)) : 0;
#endif
}

}  // namespace

FrameReader::Found FrameReader::read_frame(Address address, Header& header, Frame& frame) {
  if (address % sizeof address || !memory_.read_paged(address, &header, layout.frame_locals)) {
    return Found::Garbage;
  }
  const int owner = field_at<int8_t>(&header, layout.frame_owner);
  // The interpreter puts a frame of its own wherever C calls Python.
  if (owner == layout.first_shim_owner || owner == layout.first_shim_owner + 1) {
    return PY_VERSION_HEX >= 0x030C0000 ? Found::Nothing : Found::Garbage;
  }
  const Address code_address = untagged(field_at<Address>(&header, layout.frame_code));
  const bool is_in_generator = owner == layout.owned_by_generator;
  const Code* code = owner == 0 || is_in_generator ? codes_.find(code_address) : nullptr;
  if (!code) return Found::Garbage;
  const Address first = code_address + offsetof(PyCodeObject, co_code_adaptive);
  const int64_t instruction =
      static_cast<int64_t>(field_at<Address>(&header, layout.frame_instruction) - first) / 2;
  if (instruction < -1 || instruction >= code->length) return Found::Garbage;
  // It is still being set up, and Python's own tracebacks leave it out too.
  if (instruction < (is_in_generator ? 0 : code->first_traceable)) return Found::Nothing;
  const auto at = static_cast<int32_t>(instruction);
  frame = {address, code, at, code->line_at(at), is_in_generator, 0, 0};

  Address variables[24];
  const size_t count = std::min(static_cast<size_t>(code->locals), std::size(variables));
  if (memory_.read_paged(address + layout.frame_locals, variables, count * sizeof(Address))) {
    if (count > 0) frame.first_variable = untagged(variables[0]);
    for (size_t index = 0; index < count; ++index) {
      frame.variables_hash = frame.variables_hash * 0x100000001B3 + variables[index];
    }
  }
  return Found::Frame;
}

bool FrameReader::walk(Address thread, Frames& frames) {
  frames.clear();
  memory_.forget_pages();
  Address address = top_frame_of(memory_, thread);
  for (size_t visited = 0; address && frames.size() < kDeepest; ++visited) {
    Header header;
    Frame frame;
    const Found found = read_frame(address, header, frame);
    if (found == Found::Garbage || visited > 4 * kDeepest) return false;
    address = field_at<Address>(&header, layout.frame_previous);
    if (found == Found::Nothing) continue;
    // From 3.12, a generator that yields drops the link to its caller before it stops being the
    // top.
    if (PY_VERSION_HEX >= 0x030C0000 && frame.is_in_generator && !address) return false;
    frames.push_back(frame);
  }
  return true;
}

bool FrameReader::settle(Address thread, Frames& frames) {
  constexpr int kTries = 4;
  // A generator that has just yielded has lost its link to its caller.
  const auto is_rootless = [](const Frames& read) {
    return read.empty() || (read.back().is_in_generator && read.size() < kDeepest);
  };
  for (int tries = 1; tries <= kTries; ++tries) {
    if ((tries > 1 || frames.empty()) && !walk(thread, frames)) continue;
    const size_t depth = frames.size();
    remove_returned(frames);
    if (frames.size() < depth && tries < kTries) continue;
    if (is_rootless(frames)) {
      // A greenlet may begin in a generator, which only an exact stack can show.
      if (known_.has(frames)) return true;
      continue;
    }
    const size_t unconfirmed = known_.count_unconfirmed(frames, [&](Frames& later) {
      if (!walk(thread, later)) return false;
      remove_returned(later);
      return !is_rootless(later);
    });
    // Dropping these would hide all code that makes many short calls. Their caller gets the time.
    frames.erase(frames.begin(), frames.begin() + static_cast<ptrdiff_t>(unconfirmed));
    // The outer part of a stack that was cut off would pass for a whole one.
    if (!frames.empty() && (depth < kDeepest || frames.size() == depth)) return true;
  }
  return false;
}

Address FrameReader::awaited_by(const Frame& frame, const Header& header, int state) {
  const Address locals = frame.address + layout.frame_locals;
#if PY_VERSION_HEX >= 0x030E0000
  const auto top = field_at<Address>(&header, layout.frame_stack_top);
#else
  const Address top =
      locals + field_at<uint32_t>(&header, layout.frame_stack_top) * sizeof(Address);
#endif
  // At a plain `yield`, the top of its stack is something else, such as a loop's iterator.
#if PY_VERSION_HEX >= 0x030D0000
  const bool awaits = state == layout.executing - 1;
#else
  // The next instruction is a RESUME, whose argument tells what it resumes from.
  uint8_t next[2];
  const bool awaits =
      state < layout.executing &&
      (frame.code->flags & CO_COROUTINE ||
       (memory_.read(field_at<Address>(&header, layout.frame_instruction) + 2, next) &&
        next[1] >= 2));
#endif
  Address awaited;
  return awaits && top > locals && memory_.read_paged(top - sizeof top, &awaited, sizeof awaited)
             ? untagged(awaited)
             : 0;
}

bool FrameReader::has_type(Address object, std::string_view name_end) {
  const Address type = type_of(memory_, object);
  if (type_names_.size() > 256) type_names_.clear();
  const auto [found, is_new] = type_names_.try_emplace(type);
  char name[48] = {};
  if (is_new && type &&
      memory_.read(memory_.word_at(type + offsetof(PyTypeObject, tp_name)), name,
                   sizeof name - 1)) {
    found->second = name;
  }
  return ends_with(found->second, name_end);
}

bool FrameReader::follow_awaits(Address generator, AwaitChain& chain) {
  memory_.forget_pages();
  Frames outermost_first;
  Address object = generator;
  for (size_t visited = 0; object && visited < kDeepest; ++visited) {
    PyObject head;
    if (!memory_.read_paged(object, &head, sizeof head)) return false;
    if (!is_generator_type(address_of(head.ob_type))) {
      // Each of these wraps a generator or coroutine, which is its first field.
      if (!has_type(object, "async_generator_asend") && !has_type(object, "generator_athrow") &&
          !has_type(object, "coroutine_wrapper") && !has_type(object, "anext_awaitable")) {
        break;
      }
      object = memory_.word_at(object + sizeof head);
      continue;
    }
    int8_t state;
    Header header;
    Frame frame;
    if (!memory_.read_paged(object + layout.generator_state, &state, sizeof state) ||
        state <= layout.created || state >= layout.executing ||
        read_frame(object + layout.generator_frame, header, frame) != Found::Frame) {
      return false;
    }
    outermost_first.push_back(frame);
    object = awaited_by(frame, header, state);
  }
  chain.frames.insert(chain.frames.begin(), outermost_first.rbegin(), outermost_first.rend());
  chain.awaited = object;
  return !outermost_first.empty();
}

}  // namespace aco::stacks
