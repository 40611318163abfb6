#include "collectors/system/sampler.hpp"

#include "base/clock.hpp"

namespace aco {
namespace {

// The kernel's iowait total is known to go backwards, which says nothing about the interval.
int64_t increase(int64_t before, int64_t after) noexcept {
  return before == kNull || after < before ? kNull : after - before;
}

SystemRecord between(const SystemRecord& before, const SystemRecord& after) noexcept {
  SystemRecord record = after;
  record.start_ns = before.end_ns;
#define ACO_SUBTRACT(field) record.field = increase(before.field, after.field);
  ACO_SAMPLE_TOTALS(ACO_SUBTRACT)
#undef ACO_SUBTRACT
  return record;
}

}  // namespace

SystemSampler::SystemSampler(std::string proc) : proc_(std::move(proc)), host_(proc_) {}

SystemRecord SystemSampler::read_host() const noexcept {
  SystemRecord totals;
  totals.end_ns = boot_ns();
  host_.read(totals);
  return totals;
}

void SystemSampler::watch(int pid) {
  Watched watched = {ProcessReader(proc_, pid), read_host()};
  if (watched.reader.read(watched.totals, request_)) processes_.emplace(pid, std::move(watched));
}

void SystemSampler::describe_threads(bool wanted) {
  if (wanted && !request_.rows) request_.since_ns = boot_ns();
  request_.rows = wanted ? &thread_rows_ : nullptr;
}

const std::vector<SystemRecord>& SystemSampler::sample(bool is_last) {
  records_.clear();
  memory_rows_.clear();
  if (!host_.intact()) {
    reopen();
    return records_;
  }
  const SystemRecord host = read_host();
  for (auto entry = processes_.begin(); entry != processes_.end();) {
    Watched& watched = entry->second;
    SystemRecord totals = host;
    if (!watched.reader.read(totals,
                             {request_.rows, request_.since_ns, is_last && request_.rows})) {
      entry = processes_.erase(entry);
      continue;
    }
    records_.push_back(between(watched.totals, totals));
    if (const auto row = watched.reader.read_memory(host.end_ns)) memory_rows_.push_back(*row);
    watched.totals = totals;
    ++entry;
  }
  return records_;
}

// The host has closed every descriptor, as a program does when it becomes a daemon. All old files
// go before any is opened, since a new one could get an old number for the very same file.
void SystemSampler::reopen() {
  std::vector<int> pids;
  for (const auto& [pid, watched] : processes_) pids.push_back(pid);
  processes_.clear();
  request_.since_ns = boot_ns();
  host_ = HostReader();
  host_ = HostReader(proc_);
  for (const int pid : pids) watch(pid);
}

}  // namespace aco
