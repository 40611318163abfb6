// SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only
#pragma once

// Which threads are traced: those of the processes that the loader names, and all that they start.

#include "state.h"

enum { kMostAncestors = 32 };

// The process that aco_adopt looks for.
struct {
  MAP_NUMBER(type, kArrayMap);
  MAP_NUMBER(max_entries, 1);
  MAP_TYPE(key, u32);
  MAP_TYPE(value, int);
} wanted SECTION(".maps");

// The pids of traced processes, so that the loader need not walk all the host's tasks. It removes
// them.
struct {
  MAP_NUMBER(type, kHashMap);
  MAP_NUMBER(max_entries, 1024);
  MAP_TYPE(key, int);
  MAP_TYPE(value, int);
} processes SECTION(".maps");

INLINE void add_thread(struct task_struct* task, u8 state, u8 from_birth) {
  struct thread thread;
  __builtin_memset(&thread, 0, sizeof thread);
  thread.state = state;
  thread.from_birth = from_birth;
  thread.cpu = -1;
  thread.pid = visible_id(task->group_leader);
  thread.first_tid = thread.tid = visible_id(task);
  thread.known_ns = thread.since_ns = boot_ns();
  thread.runtime_ns = task->se.sum_exec_runtime;
  thread.waker.pid = kNobody;
  if (map_update(&threads, &task, &thread, 0)) COUNT(untracked);
  if (!map_lookup(&processes, &thread.pid) && map_update(&processes, &thread.pid, &thread.pid, 0)) {
    COUNT(unlisted);
  }
}

// The rule of is_own_thread in sample/threads.cpp.
INLINE int is_own_thread(struct task_struct* task, const char* name) {
  union {
    char text[16];
    u64 words[2];
  } own = {}, leader = {};
  read_kernel_text(own.text, sizeof own.text, name);
  if (own.text[0] != 'a' || own.text[1] != 'c' || own.text[2] != 'o' || own.text[3] != '-')
    return 0;
  read_kernel_text(leader.text, sizeof leader.text, task->group_leader->comm);
  return task->pid != task->tgid &&
         (own.words[0] != leader.words[0] || own.words[1] != leader.words[1]);
}

INLINE void read_thread(struct reading* reading, struct thread* thread, struct task_struct* task) {
  reading->kind = kExit;
  reading->state = thread->state;
  reading->from_birth = thread->from_birth;
  reading->cpu = thread->cpu;
  reading->pid = thread->pid;
  reading->tid = thread->tid;
  reading->task = (u64)task;
  reading->serial = thread->first_tid;
  reading->known_ns = thread->known_ns;
  reading->since_ns = thread->since_ns;
  reading->woken_ns = thread->woken_ns;
  reading->waker = thread->waker;
  reading->totals = thread->totals;
  reading->cpu_ns = READ(task->se.sum_exec_runtime);
  reading->ran_ns = reading->cpu_ns - thread->runtime_ns;
  reading->system_ns = READ(task->stime);
  reading->minor_faults = READ(task->min_flt);
  reading->major_faults = READ(task->maj_flt);
  reading->voluntary_switches = READ(task->nvcsw);
  reading->involuntary_switches = READ(task->nivcsw);
  reading->exit_status = READ(task->exit_code);
  reading->now_ns = boot_ns();
}

INLINE int descends_from(struct task_struct* task, int pid) {
  for (int depth = 0; depth < kMostAncestors; ++depth) {
    const int id = visible_id(READ(task->group_leader));
    if (id == pid) return 1;
    if (id <= 1) break;
    task = READ(task->real_parent);
  }
  return 0;
}

// aco-probes, this one or another, descends from a process that adopts orphans.
INLINE int is_probes_program(struct task_struct* task) {
  u64 name[2] = {}, own[2] = {};
  read_kernel_text(name, sizeof name, task->comm);
  read_kernel_text(own, sizeof own, current_task()->comm);
  return name[0] == own[0] && name[1] == own[1];
}

// Runs in the loader's thread, once for each task in its pid namespace. Without a process to look
// for, it starts the traced threads afresh.
SECTION("iter/task") int aco_adopt(struct task_iteration* iteration) {
  struct task_struct* task = iteration->task;
  const u32 first = 0;
  const int* pid = map_lookup(&wanted, &first);
  if (!task || !pid) return 0;
  if (!status.pid_namespace) {
    struct pid* own = READ(current_task()->thread_pid);
    status.pid_level = READ(own->level);
    status.pid_namespace = (u64)number_at(own, status.pid_level).ns;
  }
  if (task->flags & kTaskFlagExiting) return 0;
  const int is_traced = find_thread(task) != 0;
  if (*pid == 0 ? !is_traced : is_traced || !descends_from(task, *pid)) return 0;
  if (is_own_thread(task, task->comm) || is_probes_program(task)) return 0;
  const u32 run = run_state(task);
  add_thread(task, task->on_cpu ? kRunning : run == 0 ? kPreempted : sleep_state(task, run), 0);
  return 0;
}

SECTION("iter/task") int aco_read(struct task_iteration* iteration) {
  struct task_struct* task = iteration->task;
  struct thread* thread = task ? find_thread(task) : 0;
  if (!thread) return 0;
  struct reading reading;
  const u32 version = thread->version;
  BARRIER();
  read_thread(&reading, thread, task);
  BARRIER();
  // 1 asks for this thread again.
  if (version % 2 || version != thread->version) return 1;
  seq_write(iteration->meta->seq, &reading, sizeof reading);
  return 0;
}

SECTION("tp_btf/sched_process_fork") int aco_fork(u64* arguments) {
  struct task_struct *parent = (void*)arguments[0], *child = (void*)arguments[1];
  // An exit went unreported, and the kernel has now reused the address.
  if (find_thread(child) && map_delete(&threads, &child) == 0) COUNT(exits_lost);
  if (find_thread(parent)) add_thread(child, kWoken, 1);
  return 0;
}

SECTION("tp_btf/sched_process_exit") int aco_exit(u64* arguments) {
  struct task_struct* task = (void*)arguments[0];
  struct thread* thread = find_thread(task);
  if (!thread) return 0;
  struct reading* reading = ring_reserve(&events, sizeof *reading, 0);
  if (reading) read_thread(reading, thread, task);
  // First, so that no later reading follows the last.
  map_delete(&threads, &task);
  if (reading) {
    submit(reading);
  } else {
    COUNT(exits_lost);
  }
  return 0;
}

SECTION("tp_btf/task_rename") int aco_rename(u64* arguments) {
  struct task_struct* task = (void*)arguments[0];
  struct thread* thread = find_thread(task);
  if (!thread) return 0;
  // exec renames too. A thread that calls it takes its leader's id.
  thread->tid = visible_id(task);
  if (!is_own_thread(task, (void*)arguments[1])) return 0;
  struct event* event = new_event(thread, kOwnThread, 0, 0);
  map_delete(&threads, &task);
  if (event) submit(event);
  return 0;
}
