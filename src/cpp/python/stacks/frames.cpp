#include "python/stacks/frames.hpp"

#include <opcode.h>

#include <algorithm>

#include "base/text.hpp"
#include "collectors/stacks/book.hpp"
#include "python/stacks/interpreter.hpp"

namespace aco::stacks {
namespace {

constexpr size_t kMostKnownCalls = 1 << 15;

// A frame that has returned stays in memory as it was, and a stale pointer can lead to it.
bool has_returned(const Frame& frame) noexcept {
  const int opcode = frame.code->opcodes[static_cast<size_t>(frame.instruction)];
#ifdef RETURN_CONST
  if (opcode == RETURN_CONST) return true;
#endif
  return opcode == RETURN_VALUE;
}

// The call that led to the frame at `depth`. The outermost frame has no caller.
int64_t call_to(const Frames& frames, size_t depth) noexcept {
  const int64_t callee = frames[depth].code->function.function_id;
  if (depth + 1 == frames.size()) return frames.size() == kDeepest ? 0 : hash_ids(0, 0, callee);
  const Frame& caller = frames[depth + 1];
  return hash_ids(caller.code->function.function_id, caller.instruction, callee);
}

bool is_same_frame(const Frame& first, const Frame& second) noexcept {
  return first.address == second.address && first.code == second.code;
}

Frames::const_iterator find_frame(const Frames& frames, const Frame& wanted) noexcept {
  return std::find_if(frames.begin(), frames.end(),
                      [&](const Frame& frame) { return is_same_frame(frame, wanted); });
}

// How many of the innermost frames of `first` a later pass does not bear out.
size_t count_unconfirmed(const Frames& first, const Frames& later) noexcept {
  if (first.empty() || later.empty()) return first.size();
  auto ours = find_frame(first, later.back());
  auto theirs = later.end() - 1;
  if (ours == first.end()) {
    // The first pass was cut off at a depth that the later one went beyond.
    ours = first.end() - 1;
    theirs = find_frame(later, *ours);
    if (theirs == later.end() || first.size() < kDeepest) return first.size();
  }
  while (ours != first.begin() && theirs != later.begin() &&
         ours->instruction == theirs->instruction && is_same_frame(ours[-1], theirs[-1])) {
    --ours;
    --theirs;
  }
  return static_cast<size_t>(ours - first.begin());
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
  frame = {address, code, static_cast<int32_t>(instruction), is_in_generator, 0};

  Address variables[24];
  const size_t count = std::min(static_cast<size_t>(code->locals), std::size(variables));
  if (memory_.read_paged(address + layout.frame_locals, variables, count * sizeof(Address))) {
    for (size_t index = 0; index < count; ++index) {
      frame.variables_hash = frame.variables_hash * 0x100000001B3 + variables[index];
    }
  }
  return Found::Frame;
}

bool FrameReader::walk(Address thread, Frames& frames, const Frames* known) {
  constexpr int kEnoughInCommon = 6;
  frames.clear();
  memory_.forget_pages();
  int in_common = 0;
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
    if (!known) continue;
    const auto same = find_frame(*known, frame);
    in_common = same != known->end() && same->instruction == frame.instruction ? in_common + 1 : 0;
    if (in_common == kEnoughInCommon) break;
  }
  return true;
}

void FrameReader::trust(const Frames& frames) {
  if (known_calls_.size() > kMostKnownCalls) known_calls_.clear();
  for (size_t depth = 0; depth < frames.size(); ++depth) {
    known_calls_.insert(call_to(frames, depth));
  }
}

bool FrameReader::has_only_known_calls(const Frames& frames) const {
  for (size_t depth = 0; depth < frames.size(); ++depth) {
    if (!known_calls_.count(call_to(frames, depth))) return false;
  }
  return !frames.empty();
}

bool FrameReader::settle(Address thread, Frames& frames) {
  constexpr int kTries = 4, kChecks = 3;
  Frames later, agreed;
  for (int tries = 0; tries < kTries; ++tries) {
    if ((tries > 0 || frames.empty()) && !walk(thread, frames)) continue;
    const auto returned = std::find_if(frames.rbegin(), frames.rend(), has_returned);
    const bool is_familiar = has_only_known_calls(frames);
    if (returned == frames.rend() && is_familiar) return true;
    auto unconfirmed = static_cast<size_t>(frames.rend() - returned);
    for (int checks = 0; checks < kChecks && unconfirmed < frames.size(); ++checks) {
      // An unfamiliar call may be where the walk went astray, so those are checked to the root.
      if (!walk(thread, later, is_familiar ? &frames : nullptr)) later.clear();
      // Nor does a frame that has returned confirm anything.
      later.erase(later.begin(), std::find_if(later.rbegin(), later.rend(), has_returned).base());
      unconfirmed = std::max(unconfirmed, count_unconfirmed(frames, later));
    }
    if (unconfirmed == frames.size()) continue;
    // The outer part of a stack that was cut off would pass for a whole one.
    if (unconfirmed > 0 && frames.size() == kDeepest) continue;
    // A generator that has just yielded has lost its link to its caller.
    if (frames.back().is_in_generator && frames.size() < kDeepest) continue;
    agreed.assign(frames.begin() + static_cast<ptrdiff_t>(unconfirmed), frames.end());
    if (unconfirmed > 0) continue;
    trust(agreed);
    break;
  }
  // Dropping these would hide all code that makes many short calls. Their caller gets the time.
  frames = std::move(agreed);
  return !frames.empty();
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
