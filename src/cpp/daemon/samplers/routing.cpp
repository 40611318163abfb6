#include "daemon/samplers/routing.hpp"

#include "core/ring/records.hpp"

namespace aco::engine {
namespace {

template <typename Record, typename Visit>
void for_each(const Batch& batch, Visit visit) {
  for (const RecordRun& run : batch.runs[index_of(Record::kTable)]) {
    const auto* records = reinterpret_cast<const Record*>(run.first);
    for (uint32_t row = 0; row < run.count; ++row) visit(records[row]);
  }
}

}  // namespace

bool Routing::write(const Batch& batch) {
  if (const int64_t now = boot_ns(); now >= forget_users_at_ns_) {
    users_.clear();
    forget_users_at_ns_ = now + kSecond;
  }
  for_each<OsEventRecord>(batch, [&](const OsEventRecord& event) {
    if (event.other_pid > 0 && event.other_pid != event.pid && !users_.count(event.other_pid)) {
      users_[event.other_pid] = user_of(event.other_pid);
    }
  });

  const std::lock_guard lock(registry_.mutex);
  std::map<int64_t, Process*> processes;
  registry_.for_each_live([&](Process& process) {
    if (process.is_sampled) processes[process.profile.pid] = &process;
  });
  const auto text = [&](NameId id) { return arena_.name(id).value_or(""); };
  const auto translate = [&](Process& process, std::initializer_list<NameId*> ids) {
    for (NameId* id : ids) {
      if (*id != kNoName) *id = process.main.names.intern(text(*id));
    }
  };
  const auto to_owner = [&](auto prepare) {
    return [&, prepare](auto record) {
      const auto found = processes.find(record.pid);
      if (found == processes.end()) return;
      prepare(*found->second, record);
      found->second->add_sample(record);
    };
  };

  for_each<SystemRecord>(batch, to_owner([](Process&, SystemRecord&) {}));
  for_each<CgroupMemoryRecord>(batch, to_owner([](Process&, CgroupMemoryRecord&) {}));
  for_each<ThreadRecord>(batch, to_owner([&](Process& process, ThreadRecord& row) {
                           translate(process, {&row.source, &row.state});
                         }));
  for_each<OsEventRecord>(
      batch, to_owner([&](Process& process, OsEventRecord& event) {
        const uid_t uid = process.profile.uid;
        const std::string_view name = text(event.other_name);
        const bool is_task = event.other_pid == kNull32
                                 ? !name.empty() && name != "(timer)" && name != "(interrupt)"
                                 : event.other_pid != 0;
        const bool is_own = event.other_pid == event.pid || users_[event.other_pid] == uid;
        translate(process, {&event.name, &event.reason});
        if (uid == 0 || !is_task || is_own) return translate(process, {&event.other_name});
        event.other_pid = event.other_tid = kNull32;
        event.other_name = process.main.names.intern("(another user)");
      }));
  // There is no telling whose rows were lost.
  const auto count_loss = [&](std::string_view cause, uint64_t count, int64_t time_ns) {
    registry_.counters.dropped[std::string(cause)] += count;
    for (const auto& [pid, process] : processes) {
      Names& names = process->main.names;
      process->main.pending.add(NoteRecord{
          time_ns, kNull, names.intern("os"), names.intern("warning"),
          names.intern("the host's probes lost rows, some of which may have been this process's")});
    }
  };
  for (std::atomic<uint64_t>& overflowed : arena_.header().overflowed) {
    if (const uint64_t count = overflowed.exchange(0)) count_loss("rings_full", count, boot_ns());
  }
  for_each<NoteRecord>(batch, [&](const NoteRecord& note) {
    // A wait without its pair still has its row.
    if (text(note.kind) != "lost" || text(note.text) == "unpaired") return;
    count_loss(text(note.text), static_cast<uint64_t>(note.count), note.start_ns);
  });
  return true;
}

}  // namespace aco::engine
