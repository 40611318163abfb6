#include "python/stacks/bytecode.hpp"

#include "python/stacks/interpreter.hpp"
// It needs Python.h.
#include <opcode.h>

namespace aco::stacks {
namespace {

// Monitoring and the JIT replace an opcode, which hides where the next instruction begins.
bool is_replaced([[maybe_unused]] int opcode) noexcept {
#if PY_VERSION_HEX >= 0x030D0000
  return opcode >= MIN_INSTRUMENTED_OPCODE || opcode == ENTER_EXECUTOR;
#elif PY_VERSION_HEX >= 0x030C0000
  return opcode >= MIN_INSTRUMENTED_OPCODE;
#else
  return false;
#endif
}

}  // namespace

Bytecode::Kind Bytecode::kind_of(int opcode) noexcept {
  switch (opcode) {
#if PY_VERSION_HEX < 0x030C0000
    case LOAD_METHOD:
#endif
    case LOAD_ATTR:
      return Attribute;
#ifdef RETURN_CONST
    case RETURN_CONST:
#endif
    case RETURN_VALUE:
      return Return;
#ifdef PRECALL
    case PRECALL:
#endif
#ifdef CALL_KW
    case CALL_KW:
#endif
    case CALL:
    case CALL_FUNCTION_EX:
      return Call;
    // A frame that is suspended in an `await` is at one of the last two.
    case FOR_ITER:
    case SEND:
    case YIELD_VALUE:
    case RESUME:
      return Resume;
    default:
      return Other;
  }
}

Bytecode::Bytecode(const std::vector<uint8_t>& units, const std::vector<Address>& names,
                   const std::vector<Address>& constants) {
  const size_t length = units.size() / 2;
  kinds_.reserve(length);
  for (size_t argument = 0; kinds_.size() < length && !is_replaced(units[2 * kinds_.size()]);) {
    const size_t at = kinds_.size();
    const int opcode = layout.general_opcodes[units[2 * at]];
    const Kind kind = kind_of(opcode);
    argument = argument << 8 | units[2 * at + 1];
    const bool has_flag =
        opcode == LOAD_GLOBAL || (opcode == LOAD_ATTR && PY_VERSION_HEX >= 0x030C0000);
    const bool is_name = opcode == LOAD_GLOBAL || opcode == LOAD_NAME || kind == Attribute;
    const std::vector<Address>& loaded = is_name ? names : constants;
    if ((is_name || opcode == LOAD_CONST) && argument >> has_flag < loaded.size()) {
      mentions_.push_back(
          {static_cast<int32_t>(at), kind == Attribute, loaded[argument >> has_flag]});
    }
    kinds_.insert(kinds_.end(), size_t{1} + layout.cache_units[opcode], kind);
    if (opcode != EXTENDED_ARG) argument = 0;
  }
  // A part of the mentions would not tell whether a name is on one line only.
  if (kinds_.size() < length) mentions_.clear();
  kinds_.resize(length, Other);
}

bool Bytecode::can_run(int32_t instruction, int32_t loaded_at, bool is_generator) const noexcept {
  const Kind kind = kind_at(instruction);
  if (instruction < loaded_at) return false;
  // Loading a property calls it.
  if (!is_generator) return kind == Call || kind == Attribute;
  if (kind != Call) return kind == Resume;
  // Calls may follow each other without a gap, as in `sum(x for x in y)`. The longest has this many
  // units, so more than that before the instruction show an earlier call.
  const int32_t longest = 1 + layout.cache_units[CALL] + (PY_VERSION_HEX < 0x030C0000 ? 2 : 0);
  return std::count(kinds_.begin() + loaded_at, kinds_.begin() + instruction, Call) >= longest;
}

}  // namespace aco::stacks
