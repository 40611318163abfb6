#include "python/stacks/codes.hpp"

#include <algorithm>
#include <optional>
#include <tuple>

#include "base/text.hpp"
#include "collectors/stacks/book.hpp"
#include "python/stacks/interpreter.hpp"

namespace aco::stacks {
namespace {

constexpr size_t kMostCodeBytes = 4 << 20, kMostNames = 4096;
constexpr Py_ssize_t kLongestCode = 1 << 22, kLongestText = 4096;

// A freed object may still have its type. But its count is then null, or a pointer of the
// allocator's. The top bits hold flags from 3.14 on.
bool is_live(const void* object, const PyTypeObject& type) noexcept {
  const auto count = field_at<uint64_t>(object, 0);
  return count != 0 && (count >> 32 & 0xFFFF) == 0 &&
         field_at<const PyTypeObject*>(object, offsetof(PyObject, ob_type)) == &type;
}

void append_character(std::string& text, uint32_t point) {
  // A file name that is not UTF-8 has lone surrogates.
  if ((point >= 0xD800 && point < 0xE000) || point > 0x10FFFF) point = 0xFFFD;
  const int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
  constexpr uint32_t kLeads[] = {0, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(kLeads[more] | point >> 6 * more);
  for (int left = more; left-- > 0;) text += static_cast<char>(0x80 | (point >> 6 * left & 0x3F));
}

std::optional<std::string> read_text(const OwnMemory& memory, const PyObject* object) {
  const Address address = address_of(object);
  PyASCIIObject header;
  if (!memory.read(address, header) || header.length < 0) return std::nullopt;
  const size_t width = header.state.kind;
  if (width != 1 && width != 2 && width != 4) return std::nullopt;
  const Address data =
      !header.state.compact
          ? memory.word_at(address + offsetof(PyUnicodeObject, data))
          : address + (header.state.ascii ? sizeof header : sizeof(PyCompactUnicodeObject));
  std::string bytes(static_cast<size_t>(std::min(header.length, kLongestText)) * width, '\0');
  if (!memory.read(data, bytes.data(), bytes.size())) return std::nullopt;
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += width) {
    uint32_t point = 0;
    std::memcpy(&point, &bytes[at], width);
    append_character(text, point);
  }
  return text;
}

std::optional<std::string> read_bytes(const OwnMemory& memory, const PyObject* object) {
  PyVarObject header;
  if (!memory.read(address_of(object), header) || header.ob_size < 0 ||
      header.ob_size > 8 * kLongestCode) {
    return std::nullopt;
  }
  std::string bytes(static_cast<size_t>(header.ob_size), '\0');
  const Address data = address_of(object) + offsetof(PyBytesObject, ob_sval);
  return memory.read(data, bytes.data(), bytes.size()) ? std::optional(bytes) : std::nullopt;
}

// A signed number in groups of six bits.
int32_t line_step_at(std::string_view table, size_t at) noexcept {
  uint32_t value = 0;
  for (int shift = 0; at < table.size() && shift < 30; shift += 6) {
    value |= (table[at] & 63u) << shift;
    if (!(table[at++] & 64)) break;
  }
  return static_cast<int32_t>(value >> 1) * (value & 1 ? -1 : 1);
}

// The format is in CPython's Objects/locations.md. An instruction without a line gets the last one.
std::vector<std::pair<int32_t, int32_t>> decode_lines(std::string_view table, int64_t line) {
  std::vector<std::pair<int32_t, int32_t>> lines;
  int32_t end = 0;
  for (size_t at = 0; at < table.size(); ++at) {
    // Only the first byte of an entry has its top bit set.
    if (!(table[at] & 0x80)) continue;
    const int form = table[at] >> 3 & 15;
    if (form == PY_CODE_LOCATION_INFO_NO_COLUMNS || form == PY_CODE_LOCATION_INFO_LONG) {
      line += line_step_at(table, at + 1);
    } else if (form >= PY_CODE_LOCATION_INFO_ONE_LINE0 && form <= PY_CODE_LOCATION_INFO_ONE_LINE2) {
      line += form - PY_CODE_LOCATION_INFO_ONE_LINE0;
    }
    end += (table[at] & 7) + 1;
    if (lines.empty() || lines.back().second != line) lines.emplace_back(0, line);
    lines.back().first = end;
  }
  return lines;
}

bool is_in_standard_library(std::string_view file) noexcept {
  return file.find("/python3.") != file.npos && file.find("-packages/") == file.npos;
}

Code::Role role_of(std::string_view name, std::string_view file) noexcept {
  using Role = Code::Role;
  constexpr std::tuple<std::string_view, std::string_view, Role> kRoles[] = {
      {"Thread._bootstrap", "/threading.py", Role::RunsThread},
      {"Thread.join", "/threading.py", Role::JoinsThread},
      {"_worker", "/futures/thread.py", Role::RunsPool},
      {"_WorkItem.run", "/futures/thread.py", Role::RunsJob},
      {"Future.result", "/futures/_base.py", Role::AwaitsJob},
      {"Future.exception", "/futures/_base.py", Role::AwaitsJob},
      {"wait", "/futures/_base.py", Role::AwaitsJobs},
      {"as_completed", "/futures/_base.py", Role::AwaitsJobs}};
  for (const auto& [function, file_end, role] : kRoles) {
    if (name == function && ends_with(file, file_end)) return role;
  }
  return Role::None;
}

}  // namespace

int32_t Code::line_at(int32_t instruction) const noexcept {
  const auto found =
      std::upper_bound(lines.begin(), lines.end(), std::pair(instruction, INT32_MAX));
  return found == lines.end() ? kNull32 : found->second;
}

std::unique_ptr<Code> Codes::load(Address address) const {
  auto code = std::make_unique<Code>();
  code->times_freed = times_freed(address);
  constexpr size_t kHeaderBytes = offsetof(PyCodeObject, co_code_adaptive);
  PyCodeObject object, again;
  if (!memory_.read(address, &object, kHeaderBytes) || !is_live(&object, PyCode_Type)) return {};
  const Py_ssize_t length = object.ob_base.ob_size;
  if (length <= 0 || length > kLongestCode) return {};
  const auto name = read_text(memory_, object.co_qualname);
  const auto file = read_text(memory_, object.co_filename);
  const auto table = read_bytes(memory_, object.co_linetable);
  const std::vector<Address> names = read_tuple(memory_, address_of(object.co_names), kMostNames),
                             constants =
                                 read_tuple(memory_, address_of(object.co_consts), kMostNames);
  std::vector<uint8_t> units(2 * static_cast<size_t>(length));
  if (!name || !file || !table ||
      !memory_.read(address + kHeaderBytes, units.data(), units.size()) ||
      !memory_.read(address, &again, kHeaderBytes) || again.co_qualname != object.co_qualname ||
      again.co_filename != object.co_filename || again.co_linetable != object.co_linetable ||
      times_freed(address) != code->times_freed) {
    return {};
  }
  code->length = static_cast<int32_t>(length);
  code->first_traceable = object._co_firsttraceable;
  code->locals = object.co_nlocalsplus;
  code->flags = object.co_flags;
  code->is_standard = is_in_standard_library(*file);
  code->is_stream = object.co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR)
                        ? !ends_with(*name, "<genexpr>")
                        : *name == "Runner.run" && code->is_standard;
  code->lines = decode_lines(*table, object.co_firstlineno);
  code->role = code->is_standard ? role_of(*name, *file) : Code::Role::None;
  code->bytecode = Bytecode(units, names, constants);
  code->address = address;
  code->name = address_of(object.co_name);
  code->function = describe_function(*name, *file);
  return code;
}

const Code* Codes::find(Address address) {
  const auto found = codes_.find(address);
  if (found != codes_.end()) {
    if (found->second->times_freed == times_freed(address)) return found->second.get();
    replaced_.push_back(std::move(found->second));
    codes_.erase(found);
  }
  std::unique_ptr<Code> code = load(address);
  if (!code) return nullptr;
  loaded_bytes_ +=
      sizeof(Code) + code->bytecode.size_bytes() + code->lines.size() * sizeof code->lines[0];
  return (codes_[address] = std::move(code)).get();
}

void Codes::trim() {
  replaced_.clear();
  if (loaded_bytes_ < kMostCodeBytes) return;
  codes_.clear();
  loaded_bytes_ = 0;
}

}  // namespace aco::stacks
