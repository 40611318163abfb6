#include "python/attributes.hpp"

#include <algorithm>
#include <map>
#include <string>

#include "core/ring/attributes.hpp"
#include "python/attribute_values.hpp"
#include "python/slots.hpp"

namespace aco::python {
namespace {

// A str as UTF-8. Of a long one it has only the start, which is still over every limit.
class Utf8Text {
 public:
  explicit Utf8Text(PyObject* text) noexcept {
    if (PyUnicode_IS_ASCII(text)) {
      view_ = {static_cast<const char*>(PyUnicode_DATA(text)),
               static_cast<size_t>(PyUnicode_GET_LENGTH(text))};
      return;
    }
    PyObject* const start = PyUnicode_Substring(text, 0, kMostAttributeBytes + 1);
    // A lone surrogate, such as one from a file name, has no UTF-8 form.
    bytes_ = start ? PyUnicode_AsEncodedString(start, "utf-8", "backslashreplace") : nullptr;
    Py_XDECREF(start);
    if (!bytes_) PyErr_Clear();
    if (bytes_) view_ = {PyBytes_AS_STRING(bytes_), static_cast<size_t>(PyBytes_GET_SIZE(bytes_))};
  }
  Utf8Text(const Utf8Text&) = delete;
  ~Utf8Text() { Py_XDECREF(bytes_); }

  std::string_view view() const noexcept { return view_; }

 private:
  PyObject* bytes_ = nullptr;
  std::string_view view_ = "(unreadable)";
};

// The keys that one recorder knows. They are bounded apart from the program's other names, so that
// keys that all differ cannot cost steps their names.
class AttributeKeys {
 public:
  // kNoName for a key that is new, if it may not be added or there is no room for it.
  NameId find(const Slot& slot, PyObject* key, bool may_add) noexcept {
    if (generation_ != slot.generation) reset(slot.generation);
    const auto address = reinterpret_cast<uintptr_t>(key);
    Slot::CachedName& entry = cache_[(address >> 4 ^ address >> 11) % std::size(cache_)];
    return entry.text == key ? entry.id : find_uncached(slot, entry, key, may_add);
  }

 private:
  static constexpr size_t kMostKeys = 512, kMostKeyBytes = 128, kMostBytes = 32 << 10;

  [[gnu::cold]] void reset(uint64_t generation) noexcept {
    for (Slot::CachedName& entry : cache_) Py_CLEAR(entry.text);
    ids_.clear();
    size_bytes_ = 0;
    generation_ = generation;
  }

  [[gnu::noinline]] NameId find_uncached(const Slot& slot, Slot::CachedName& entry, PyObject* key,
                                         bool may_add) noexcept try {
    const Utf8Text utf8(key);
    const std::string_view text = utf8.view();
    auto found = ids_.find(text);
    if (found == ids_.end()) {
      const bool fits = ids_.size() < kMostKeys && text.size() <= kMostKeyBytes &&
                        size_bytes_ + text.size() <= kMostBytes;
      if (!may_add || !fits) return kNoName;
      found = ids_.emplace(text, slot.recorder->names().intern_own(text)).first;
      size_bytes_ += text.size();
    }
    // To release a subclass could run Python code.
    if (PyUnicode_CheckExact(key)) {
      Py_XSETREF(entry.text, Py_NewRef(key));
      entry.id = found->second;
    }
    return found->second;
  } catch (const std::bad_alloc&) {
    return kNoName;
  }

  uint64_t generation_ = 0;
  Slot::CachedName cache_[128];
  std::map<std::string, NameId, std::less<>> ids_;
  size_t size_bytes_ = 0;
};

// Never destroyed, like the slots.
AttributeKeys* const attribute_keys = new AttributeKeys[kSlotCount];

[[gnu::noinline]] void write_long_text(PyThreadState* thread, const Slot& slot,
                                       const AttributeRecord& known, std::string_view text) {
  LongAttributeRecord row = {
      known.start_ns, known.step_id, known.span_id, kNull, kNullReal, known.key, 0};
  char cut[kMostAttributeBytes];
  if (text.size() > kMostAttributeBytes) {
    size_t length = sizeof cut - 3;
    while (length > 0 && (text[length] & 0xC0) == 0x80) --length;  // Not inside a character.
    text.copy(cut, length);
    std::memcpy(cut + length, "...", 3);
    text = {cut, length + 3};
    row.flags = kWasCut;
  }
  row.text_value.assign(text);
  write(thread, slot, row);
}

}  // namespace

bool AttributeList::add(PyObject* key, PyObject* given) {
  PyObject* const value = plain_value(given);
  if (!value) return false;
  PyObject* const exact = PyUnicode_CheckExact(key) ? Py_NewRef(key) : PyUnicode_FromObject(key);
  try {
    if (!exact) throw std::bad_alloc();
    entries_.push_back({exact, value});
  } catch (const std::bad_alloc&) {
    PyErr_Clear();
    Py_XDECREF(exact);
    Py_DECREF(value);
    if (globals.active) globals.active->recorder->arena()->count_overflow(Table::Attributes);
  }
  return true;
}

bool AttributeList::add_keywords(PyObject* keywords, PyObject* const* values) {
  for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(keywords); ++index) {
    if (!add(PyTuple_GET_ITEM(keywords, index), values[index])) return false;
  }
  return true;
}

void AttributeList::clear() noexcept {
  for (const Entry& entry : entries_) {
    Py_DECREF(entry.key);
    Py_DECREF(entry.value);
  }
  entries_.clear();
  if (entries_.capacity() > kMostAttributes) std::vector<Entry>().swap(entries_);
}

PyObject* AttributeList::to_dict() const {
  PyObject* dictionary = PyDict_New();
  for (size_t index = 0; dictionary && index < entries_.size(); ++index) {
    const auto [key, value] = entries_[index];
    if (PyDict_SetItem(dictionary, key, value) != 0) Py_CLEAR(dictionary);
  }
  return dictionary;
}

void record_attribute(PyThreadState* thread, Node& node, int64_t time_ns, PyObject* key,
                      PyObject* value, IfSet if_set) noexcept {
  const Slot& slot = *node.slot;
  if (slot.generation != node.generation) return;
  if (value == kInvalidValue || !node.open) return slot.recorder->arena()->count_invalid();

  const bool may_add = node.attribute_count < kMostAttributes && value != Py_None;
  const NameId id = attribute_keys[slot.index].find(slot, key, may_add);
  NameId* const last_key = node.attribute_keys + node.attribute_count;
  const bool is_set = std::find(node.attribute_keys, last_key, id) != last_key;
  if (is_set ? if_set == IfSet::Keep : value == Py_None) return;

  AttributeRecord row = {
      time_ns, node.step_id, node.is_step ? kNull : node.id, kNull, kNullReal, id, 0};
  if (!is_set && (!may_add || id == kNoName)) {
    row.key = kNoName;
    row.flags = kIsExcess;
    return write(thread, slot, row);
  }
  if (!is_set) node.attribute_keys[node.attribute_count++] = id;
  if (PyUnicode_CheckExact(value)) {
    const Utf8Text text(value);
    if (text.view().size() > row.text_value.kCapacity) {
      return write_long_text(thread, slot, row, text.view());
    }
    row.text_value.assign(text.view());
  } else if (PyFloat_CheckExact(value)) {
    row.float_value = PyFloat_AS_DOUBLE(value) + 0.0;
  } else if (value != Py_None) {
    row.int_value = PyLong_AsLongLong(value);
    row.flags = PyBool_Check(value) ? kIsBoolean : 0;
  }
  write(thread, slot, row);
}

bool set_keywords(Node& node, PyObject* keywords, PyObject* const* values) {
  // A conversion can run Python code, and that can end the scope.
  retain(&node);
  if (Node* const step = node.is_step ? &node : node.step) ++step->moves;
  const Py_ssize_t count = PyTuple_GET_SIZE(keywords);
  Py_ssize_t index = 0;
  for (; index < count; ++index) {
    PyObject* const key = PyTuple_GET_ITEM(keywords, index);
    PyObject* const value = plain_value(values[index]);
    if (!value) break;
    const bool is_items = node.is_step && is_word(key, "items");
    if (is_items && node.open && PyLong_CheckExact(value) && PyLong_AsLongLong(value) >= 0) {
      node.items = PyLong_AsLongLong(value);
    } else {
      record_attribute(PyThreadState_Get(), node, globals.clock.now_ns(), key,
                       is_items && value != Py_None ? kInvalidValue : value);
    }
    Py_DECREF(value);
  }
  release(&node);
  return index == count;
}

}  // namespace aco::python
