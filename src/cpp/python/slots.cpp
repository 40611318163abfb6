#include "python/slots.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstdio>

#include "base/text.hpp"
#include "base/warning.hpp"
#include "python/signal_handlers.hpp"

namespace aco::python {

Globals globals;

namespace {

// Never destroyed: other threads may record until the very end of the process.
Slot* const slots = new Slot[kSlotCount];
__thread int32_t own_tid = 0;
uint64_t latest_generation = 0;
// Includes those that have been stopped but are still writing.
auto& recorders = *new std::vector<std::weak_ptr<Recorder>>();

// Past this the process exits anyway, and its rings are recovered.
constexpr int64_t kLongestExitWait = kSecond;

// When to try again to start a recorder.
struct Retry {
  int64_t at_ns = 0;
  int failures = 0;

  // At once the first few times. In the end every second, or so seldom that it costs a thousandth.
  void put_off(int64_t cost_ns) {
    constexpr int kTriesAtOnce = 3, kMostDoublings = 16;
    failures = std::min(failures + 1, kTriesAtOnce + kMostDoublings);
    if (failures < kTriesAtOnce) return;
    const int64_t longest = std::max(kSecond, 1000 * cost_ns);
    at_ns = boot_ns() + std::min(kMillisecond << (failures - kTriesAtOnce), longest);
  }
} retry;

// Takes the current exception. It is put into words here, since the fault may be that no Python
// function can be called, or no module imported.
void warn_of_exception() {
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  const char* cause = reinterpret_cast<PyTypeObject*>(type)->tp_name;
  PyObject* text = nullptr;
  if (PyErr_GivenExceptionMatches(type, PyExc_RecursionError)) {
    cause = "the step began too close to Python's recursion limit";
  } else if (PyErr_GivenExceptionMatches(type, PyExc_MemoryError)) {
    cause = "the process is out of memory, or of address space (RLIMIT_AS)";
  } else if (error) {
    PyErr_NormalizeException(&type, &error, &traceback);
    PyObject* words = PyObject_Str(error);
    text = words ? PyUnicode_AsEncodedString(words, "utf-8", "backslashreplace") : nullptr;
    if (text) cause = PyBytes_AS_STRING(text);
    Py_XDECREF(words);
  }
  warn_of_failed_start(cause);
  for (PyObject* owned : {type, error, traceback, text}) Py_XDECREF(owned);
  PyErr_Clear();
}

// The parent's rings are not mapped in the child, and another thread may have held a lock at the
// fork, so nothing is released here: it is only forgotten.
void abandon_after_fork() {
  for (size_t index = 0; index < kSlotCount; ++index) {
    slots[index].generation = 0;
    new (&slots[index].recorder) std::shared_ptr<Recorder>();
    new (&slots[index].rings) std::optional<RingWriter>();
  }
  globals.active = nullptr;
  globals.ask_on_step = globals.ask_on_event = !globals.disabled;
  own_tid = 0;
  retry = {};
}

void choose_active() {
  globals.active = nullptr;
  for (size_t index = 0; index < kSlotCount; ++index) {
    if (slots[index].generation) globals.active = &slots[index];
  }
}

}  // namespace

void init_slots() {
  if (pthread_atfork(nullptr, nullptr, abandon_after_fork) != 0) globals.disabled = true;
  static std::atomic<uint64_t> unshared = 0;
  void* const shared =
      mmap(nullptr, sizeof unshared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  globals.missed_steps = shared == MAP_FAILED ? &unshared : new (shared) std::atomic<uint64_t>(0);
  // After Python's own exit handlers and finalizers, which may record too.
  Py_AtExit(stop_all);
}

void count_missed_steps_in(const std::string& path) {
  using Count = std::atomic<uint64_t>;
  const Fd file = Fd::open(path, O_RDWR | O_CREAT | O_NOFOLLOW);
  // Reserved first, since a store to a mapping on a full disk would raise SIGBUS.
  if (!file || (errno = posix_fallocate(file.get(), 0, sizeof(Count))) != 0) {
    throw_errno("cannot write", path);
  }
  void* const count =
      mmap(nullptr, sizeof(Count), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (count == MAP_FAILED) throw_errno("cannot map", path);
  globals.missed_steps = static_cast<Count*>(count);
}

uint64_t next_generation() { return latest_generation + 1; }

void attach(SlotIndex index, std::shared_ptr<Recorder> recorder, PyObject* session, bool gc) {
  detach(index);
  Slot& slot = slots[index];
  for (Slot::CachedName& entry : slot.names) Py_CLEAR(entry.text);
  slot.generation = ++latest_generation;
  slot.index = index;
  slot.next_id = recorder->first_id();
  recorders.erase(std::remove_if(recorders.begin(), recorders.end(),
                                 [](auto& known) { return known.expired(); }),
                  recorders.end());
  recorders.push_back(recorder);
  slot.rings.emplace(recorder->arena());
  slot.latest_thread_id = 0;
  slot.recorder = std::move(recorder);
  slot.open_spans = 0;
  slot.records_gc = gc;
  Py_XSETREF(slot.session, Py_NewRef(session));
  choose_active();
}

void detach(SlotIndex index) {
  Slot& slot = slots[index];
  if (!slot.generation) return;
  slot.generation = 0;
  choose_active();
  slot.recorder->arena()->header().open_spans = slot.open_spans;
  slot.rings.reset();
  slot.recorder->stop();
  slot.recorder.reset();
}

void stop_all() {
  globals.ask_on_step = globals.ask_on_event = false;
  detach(kRecordingSlot);
  detach(kProcessSlot);
  const int64_t deadline = boot_ns() + kLongestExitWait;
  for (const auto& known : recorders) {
    if (const auto recorder = known.lock()) recorder->wait_until_finished(deadline - boot_ns());
  }
}

void warn_of_failed_start(const char* cause) {
  char message[1024];
  std::snprintf(message, sizeof message,
                "recording is off: %.900s%s aco tries again, and counts the steps until then.",
                cause, ends_with(cause, ".") ? "" : ".");
  warn_once(Fault::Start, message);
}

bool ask_for_recorder(bool is_step) {
  if (!globals.start_hook) return true;
  const int64_t began_ns = boot_ns();
  if (began_ns >= retry.at_ns) {
    bool interrupted = false;
    PyObject* outcome = call_for_host(globals.start_hook, is_step ? Py_True : Py_False,
                                      HandlerErrors::AfterTheCall, interrupted);
    if (!outcome && (interrupted || !PyErr_ExceptionMatches(PyExc_Exception))) return false;
    if (outcome == Py_True) {
      // Cleared only now, so that other threads wait in the hook instead of losing their steps.
      (is_step ? globals.ask_on_step : globals.ask_on_event) = false;
      if (globals.active) retry = {};
      Py_DECREF(outcome);
      return true;
    }
    if (!outcome) {
      warn_of_exception();
      retry.put_off(boot_ns() - began_ns);
    }
    Py_XDECREF(outcome);
  }
  // Relaxed: a plain counter.
  if (is_step && !globals.active) globals.missed_steps->fetch_add(1, std::memory_order_relaxed);
  return true;
}

NameId intern_uncached(Slot& slot, Slot::CachedName& entry, PyObject* text) {
  NameId id;
  if (PyUnicode_IS_ASCII(text)) {
    id = slot.recorder->names().intern({static_cast<const char*>(PyUnicode_DATA(text)),
                                        static_cast<size_t>(PyUnicode_GET_LENGTH(text))});
  } else {
    // A lone surrogate, such as one from a file name, has no UTF-8 form.
    PyObject* bytes = PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace");
    if (!bytes) {
      PyErr_Clear();
      return slot.recorder->names().intern("(unreadable name)");
    }
    id = slot.recorder->names().intern(
        {PyBytes_AS_STRING(bytes), static_cast<size_t>(PyBytes_GET_SIZE(bytes))});
    Py_DECREF(bytes);
  }
  // The cache must not keep a huge string of the host's alive.
  if (static_cast<size_t>(PyUnicode_GET_LENGTH(text)) <= kMaxNameBytes) {
    Py_XSETREF(entry.text, Py_NewRef(text));
    entry.id = id;
  }
  return id;
}

void switch_thread(PyThreadState* thread, const Slot& slot) noexcept {
  if (own_tid == 0) own_tid = static_cast<int32_t>(syscall(SYS_gettid));
  slot.latest_thread_id = thread->id;
  slot.rings->switch_thread(own_tid);
}

}  // namespace aco::python
