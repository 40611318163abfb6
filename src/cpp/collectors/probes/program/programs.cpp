#include "collectors/probes/program/programs.hpp"

#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>

#include <cerrno>
#include <cstdio>
#include <stdexcept>
#include <system_error>

#include "base/clock.hpp"

extern "C" const char aco_bpf_object[], aco_bpf_object_end[];

namespace aco {
namespace {

#if defined(__x86_64__)
constexpr bool kX86 = true;
#else
constexpr bool kX86 = false;
#endif

struct Hook {
  Probe probe;
  const char* program;
  // With neither of these, the program's section names its tracepoint.
  const char* tracepoint = nullptr;
  int software_event = -1;
};

// An end is attached before its beginning, so that no beginning is left without one.
constexpr Hook kHooks[] = {
    {Probe::Lineage, "aco_exit"},
    {Probe::Lineage, "aco_rename"},
    {Probe::Lineage, "aco_fork"},
    {Probe::Scheduler, "aco_waking"},
    {Probe::Scheduler, "aco_switch"},
    {Probe::Migrations, "aco_migrate"},
    {Probe::DeviceIrqs, "aco_device_out", "irq_handler_exit"},
    {Probe::DeviceIrqs, "aco_irq_in", "irq_handler_entry"},
    {Probe::TimerIrqs, "aco_timer_out", "local_timer_exit"},
    {Probe::TimerIrqs, "aco_timer_in", "local_timer_entry"},
    {Probe::CallIrqs, "aco_call_out", "call_function_exit"},
    {Probe::CallIrqs, "aco_call_out", "call_function_single_exit"},
    {Probe::CallIrqs, "aco_irq_in", "call_function_entry"},
    {Probe::CallIrqs, "aco_irq_in", "call_function_single_entry"},
    {Probe::SoftIrqs, "aco_soft_out", "softirq_exit"},
    {Probe::SoftIrqs, "aco_soft_in", "softirq_entry"},
    {Probe::Faults, "aco_minor_fault", nullptr, PERF_COUNT_SW_PAGE_FAULTS_MIN},
    {Probe::Faults, "aco_major_fault", nullptr, PERF_COUNT_SW_PAGE_FAULTS_MAJ},
    {Probe::FaultTimes, "aco_fault_in", "page_fault_user"},
    {Probe::FaultTimes, "aco_fault_in", "page_fault_kernel"},
};

constexpr const char* kProbeNames[kProbeCount] = {
    "process",        "scheduler",      "migration",  "device interrupt", "timer interrupt",
    "cross-CPU call", "soft interrupt", "page fault", "page fault time"};
constexpr size_t kFirstOptional = 2;
constexpr int kTraceIterator = 28;

size_t index_of(Probe probe) { return static_cast<size_t>(probe); }

// Elsewhere the timer and cross-CPU calls are device interrupts, and a fault's start is not traced.
bool exists_here(Probe probe) {
  return kX86 ||
         (probe != Probe::TimerIrqs && probe != Probe::CallIrqs && probe != Probe::FaultTimes);
}

bool kernel_is_at_least(int major, int minor) {
  utsname system;
  int found[2] = {};
  if (uname(&system) == 0) std::sscanf(system.release, "%d.%d", &found[0], &found[1]);
  return std::pair(found[0], found[1]) >= std::pair(major, minor);
}

// A power of two. Every event takes half a megabyte for each CPU, within bounds.
size_t ring_bytes_for(ProbeLevel level) {
  if (level == ProbeLevel::Totals) return 256 << 10;
  size_t megabytes = 1;
  while (megabytes < 8 && static_cast<int>(megabytes) * 4 <= libbpf().libbpf_num_possible_cpus())
    megabytes *= 2;
  return megabytes << 20;
}

std::string in_words(int error) { return std::generic_category().message(error); }

[[noreturn]] void throw_refusal(int error) {
  throw std::runtime_error(
      "the kernel refused the probes (" + in_words(error) + "); they need " +
      (error == EPERM
           ? "CAP_BPF and CAP_PERFMON outside any user namespace, and leave to call bpf()"
           : "Linux 5.10 or later, built with BPF_EVENTS"));
}

bool attach_to_tracepoint(int program, const char* tracepoint, std::vector<Fd>& links) {
  Fd link = Fd::adopt(call_bpf(kOpenTracepoint, {word(tracepoint), word(program)}));
  return bool(links.emplace_back(std::move(link)));
}

bool attach_to_software_event(int program, int event, std::vector<Fd>& links) {
  perf_event_attr attributes = {};
  attributes.size = sizeof attributes;
  attributes.type = PERF_TYPE_SOFTWARE;
  attributes.config = static_cast<uint64_t>(event);
  attributes.sample_period = 1;
  for (int cpu = 0, cpus = libbpf().libbpf_num_possible_cpus(); cpu < cpus; ++cpu) {
    Fd link = Fd::adopt(static_cast<int>(
        syscall(SYS_perf_event_open, &attributes, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC)));
    if (!link && errno == ENODEV) continue;  // Offline.
    if (!link || ioctl(link.get(), PERF_EVENT_IOC_SET_BPF, program) != 0) return false;
    links.push_back(std::move(link));
  }
  return true;
}

}  // namespace

Programs::Programs(ProbeLevel level)
    : level_(level),
      ring_bytes_(ring_bytes_for(level)),
      object_(nullptr, libbpf().bpf_object__close) {
  if (load() == 0) return;
  // One refused program fails its whole object, so they are added one probe at a time.
  std::fill(refused_ + kFirstOptional, refused_ + kProbeCount, EINVAL);
  if (const int error = load()) throw_refusal(error);
  for (size_t probe = kFirstOptional; probe < kProbeCount; ++probe) {
    refused_[probe] = 0;
    refused_[probe] = load();
  }
  if (const int error = object_ ? 0 : load()) throw_refusal(error);
}

int Programs::load() {
  const Libbpf& api = libbpf();
  object_.reset();
  object_.reset(api.bpf_object__open_mem(
      aco_bpf_object, static_cast<size_t>(aco_bpf_object_end - aco_bpf_object), nullptr));
  if (!object_) return errno ? errno : EINVAL;

  for (const bool wanted : {false, true}) {
    for (const Hook& hook : kHooks) {
      if (wanted && (refused_[index_of(hook.probe)] || !exists_here(hook.probe))) continue;
      api.bpf_program__set_autoload(
          api.bpf_object__find_program_by_name(object_.get(), hook.program), wanted);
    }
  }
  const auto find = [&](const char* name) {
    return api.bpf_object__find_map_by_name(object_.get(), name);
  };
  const bool totals = level_ == ProbeLevel::Totals;
  const bpf::options options = totals ? bpf::options{kMillisecond, 200'000} : bpf::options{};
  api.bpf_map__set_initial_value(find(".rodata"), &options, sizeof options);
  api.bpf_map__set_max_entries(find("events"), static_cast<uint32_t>(ring_bytes_));
  api.bpf_map__set_max_entries(find("cpus"), static_cast<uint32_t>(api.libbpf_num_possible_cpus()));
  api.bpf_map__set_max_entries(find("threads"), totals ? 8192 : 16384);
  // Before Linux 6.1 a probe may use only a map whose entries are all allocated up front.
  constexpr uint32_t kAllocateOnUse = 1;
  if (kernel_is_at_least(6, 1)) api.bpf_map__set_map_flags(find("threads"), kAllocateOnUse);

  const int error = -api.bpf_object__load(object_.get());
  if (error) object_.reset();
  return error;
}

void Programs::attach(Probe probe) {
  const size_t index = index_of(probe);
  if (attached(probe) || refused_[index] || !exists_here(probe)) return;
  if (probe == Probe::FaultTimes && !attached(Probe::Faults)) return;
  std::vector<Fd> links;
  for (const Hook& hook : kHooks) {
    if (hook.probe != probe) continue;
    const int loaded = program(hook.program);
    if (hook.software_event >= 0 ? attach_to_software_event(loaded, hook.software_event, links)
                                 : attach_to_tracepoint(loaded, hook.tracepoint, links)) {
      continue;
    }
    if (index < kFirstOptional) throw_refusal(errno);
    refused_[index] = errno;
    return;
  }
  links_[index] = std::move(links);
}

void Programs::detach_all() noexcept {
  for (std::vector<Fd>& links : links_) links.clear();
}

std::string Programs::refusals() const {
  std::string text;
  for (size_t probe = kFirstOptional; probe < kProbeCount; ++probe) {
    if (!refused_[probe]) continue;
    text += (text.empty() ? "the kernel refused the " : ", the ") +
            std::string(kProbeNames[probe]) + " probe (" + in_words(refused_[probe]) + ")";
  }
  return text;
}

int Programs::map(const char* name) const noexcept {
  return libbpf().bpf_map__fd(libbpf().bpf_object__find_map_by_name(object_.get(), name));
}

int Programs::program(const char* name) const noexcept {
  return libbpf().bpf_program__fd(libbpf().bpf_object__find_program_by_name(object_.get(), name));
}

Fd Programs::link_iterator(const char* name) const {
  Fd link = Fd::adopt(call_bpf(kCreateLink, {word(program(name)), word(kTraceIterator)}));
  if (!link) throw_refusal(errno);
  return link;
}

Fd Programs::link_iterator(const char* name, int pid) const noexcept {
  const uint64_t tasks = word(0, pid);
  return Fd::adopt(call_bpf(
      kCreateLink, {word(program(name)), word(kTraceIterator), word(&tasks), sizeof tasks}));
}

}  // namespace aco
