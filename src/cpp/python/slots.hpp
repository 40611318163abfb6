#pragma once

// Which recorder Python's events go to. The GIL guards all of it.

#include <Python.h>

#include <memory>
#include <optional>

#include "base/clock.hpp"
#include "core/recorder/recorder.hpp"
#include "core/ring/writer.hpp"

namespace aco::python {

// A recording takes over from the process's own recorder, which resumes after it.
enum SlotIndex : size_t { kProcessSlot, kRecordingSlot, kSlotCount };

struct Slot {
  // 0 while empty, and never reused, so whatever remembers one can tell that it is out of date.
  uint64_t generation = 0;
  SlotIndex index = kProcessSlot;
  std::shared_ptr<Recorder> recorder;
  int64_t next_id = 0;
  uint64_t open_spans = 0;
  bool records_gc = false;
  PyObject* session = nullptr;  // Owned. Handed back to Python by summary().
  // All Python threads share these, since they write under the GIL.
  mutable std::optional<RingWriter> rings;
  // The last thread to write, by the id of its Python state. Thread-local storage in a loaded
  // library goes through the dynamic linker, which costs three misses when caches are cold.
  mutable uint64_t latest_thread_id = 0;

  // By the address of the str. An entry owns its str, so the address cannot be reused.
  struct CachedName {
    PyObject* text = nullptr;
    NameId id = kNoName;
  } names[512];
};

struct Globals {
  Slot* active = nullptr;
  // Whether the next step, or any other event, should ask Python for a recorder.
  bool ask_on_step = true, ask_on_event = true;
  bool disabled = false;
  FastClock clock;
  PyObject* start_hook = nullptr;
  // Steps that found no recorder. It is in memory that forked children share, so that whichever
  // process of the family has a recorder counts those of the others.
  std::atomic<uint64_t>* missed_steps = nullptr;
};

extern Globals globals;

void init_slots();
// The generation that the next attach() will give its slot.
uint64_t next_generation();
// Moves `missed_steps` into a file, which outlasts the family. Recorders that run keep the old one.
void count_missed_steps_in(const std::string& path);
void attach(SlotIndex index, std::shared_ptr<Recorder> recorder, PyObject* session, bool gc);
// Stops the slot's recorder, without waiting for it.
[[gnu::cold]] void detach(SlotIndex index);
// For the end of the process: stops every recorder and waits a bounded time for their last writes.
void stop_all();

// Gives Python its chance to start a recorder. False if a signal handler raised meanwhile. After a
// failure it asks again, less and less often, and counts the steps in between.
[[gnu::cold]] bool ask_for_recorder(bool is_step);
[[gnu::cold]] void warn_of_failed_start(const char* cause);
[[gnu::cold]] NameId intern_uncached(Slot& slot, Slot::CachedName& entry, PyObject* text);
[[gnu::cold]] void switch_thread(PyThreadState* thread, const Slot& slot) noexcept;

inline bool asks_for_recorder(bool is_step) {
  return is_step ? globals.ask_on_step : globals.ask_on_event;
}

inline bool prepare(bool is_step) {
  // A recording that another process has ended gives way to this process's own recorder.
  if (globals.active && globals.active->recorder->stopping()) detach(globals.active->index);
  return globals.active || !asks_for_recorder(is_step) || ask_for_recorder(is_step);
}

// The active slot if an event that starts at `now_ns` is inside its window.
inline Slot* slot_at(int64_t now_ns) {
  Slot* slot = globals.active;
  return slot && slot->recorder->covers(now_ns) ? slot : nullptr;
}

inline Slot::CachedName& cache_entry(Slot& slot, PyObject* text) {
  const auto address = reinterpret_cast<uintptr_t>(text);
  return slot.names[(address >> 4 ^ address >> 13) % std::size(slot.names)];
}

// `text` is exactly a str.
inline NameId intern(Slot& slot, PyObject* text) {
  Slot::CachedName& entry = cache_entry(slot, text);
  return entry.text == text ? entry.id : intern_uncached(slot, entry, text);
}

// See RingWriter::write_made.
template <typename Make>
[[gnu::always_inline]] inline void write_made(PyThreadState* thread, const Slot& slot,
                                              Make make) noexcept {
  if (__builtin_expect(thread->id != slot.latest_thread_id, 0)) switch_thread(thread, slot);
  slot.rings->write_made(make);
}

template <typename Record>
[[gnu::always_inline]] inline void write(PyThreadState* thread, const Slot& slot,
                                         const Record& record) noexcept {
  write_made(thread, slot, [&]() -> const Record& { return record; });
}

}  // namespace aco::python
