#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <random>

#include "../fixtures.hpp"
#include "core/recorder/recorder.hpp"
#include "daemon/engine/server.hpp"

namespace aco::engine {
namespace {

const Limits kLimits = {30 * kSecond, 1 << 18, 1 << 19, 0.01, 3, 1000, 30, 64, 1, 1e9};

std::string made(const std::string& folder) {
  mkdir(folder.c_str(), 0700);
  return folder;
}

// The arenas of clients must be in shared memory.
struct RingFolder {
  RingFolder() { CHECK(mkdtemp(path.data())); }
  ~RingFolder() { rmdir(path.c_str()); }
  std::string path = "/dev/shm/aco-test-XXXXXX";
};

Fd listen_at(const std::string& path) {
  sockaddr_un address = {AF_UNIX, {}};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  unlink(path.c_str());
  Fd listener = Fd::adopt(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0));
  CHECK(bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0);
  CHECK(listen(listener.get(), 64) == 0);
  return listener;
}

// Does what the Python side does, and rotates and freezes all the while.
void run_daemon(int64_t duration_ns, std::vector<std::string>& spools) {
  Registry registry(kLimits);
  Server server(registry, listen_at("socket"));
  const auto rotate = [&] {
    const std::string next = made("spool" + std::to_string(spools.size()));
    const std::lock_guard lock(registry.mutex);
    registry.open_session({next, next}, geteuid());
    spools.push_back(next);
  };
  rotate();
  std::vector<uint64_t> keys;
  // It goes on until a client has come.
  for (const int64_t end = boot_ns() + duration_ns; boot_ns() < end || keys.empty();) {
    std::unique_lock lock(registry.mutex);
    const std::vector<Event> events = std::exchange(registry.events, {});
    registry.take_rollups();
    registry.freeze(keys);
    lock.unlock();
    for (const Event& event : events) {
      if (event.kind != Event::Kind::Arrived) continue;
      if (server.admit(event.profile.key, spools.back())) keys.push_back(event.profile.key);
    }
    server.gather(keys, 10 * kSecond);
    server.open_window(keys, kMillisecond);
    rotate();
    lock.lock();
    registry.close_session(spools[spools.size() - 2], spools.back());
    lock.unlock();
    usleep(20'000);
  }
}

std::vector<int64_t> items_in(const std::string& spool) {
  std::map<std::string, SpoolReader> readers;
  std::vector<int64_t> items;
  for (const std::string& path : segments_in(spool)) {
    for (const ColumnTable& table :
         readers[path.substr(0, path.find('-'))].read(*read_file(path))) {
      if (table.name != "steps") continue;
      const std::vector<int64_t>& values = column_named(table, "items").values;
      items.insert(items.end(), values.begin(), values.end());
    }
  }
  return items;
}

}  // namespace

TEST(each_step_is_stored_once_as_daemons_come_and_go) {
  CHECK(chdir(folder.c_str()) == 0);
  const RingFolder rings;
  made("own");
  std::vector<std::string> spools = {made("own/spool")};
  RecorderOptions options = {spools[0], rings.path, 8 << 20, 1 << 30, 20 * kMillisecond};
  options.link.socket = "socket";
  const std::shared_ptr<Recorder> recorder = Recorder::start(options);
  std::atomic<int64_t> count = 0;
  std::atomic<bool> stops = false;
  const auto work = [&] {
    RingWriter writer(recorder->arena());
    for (; !stops; usleep(500)) {
      const int64_t id = count++, now = boot_ns();
      const NameId name = recorder->names().intern("name " + std::to_string(id % 300));
      writer.write(StepBeginRecord{now, id, name});
      writer.write(SpanRecord{now, now, id, kNull, id, name, kNoName});
      writer.write(StepRecord{now, boot_ns(), id, id, name, kNoName});
    }
  };
  std::thread one(work), other(work);
  for (int round = 0; round < 3; ++round) run_daemon(kSecond, spools);
  stops = true;
  one.join();
  other.join();
  recorder->stop();
  CHECK(recorder->wait_until_finished(60 * kSecond));

  std::vector<int64_t> items;
  for (const std::string& spool : spools) {
    for (const int64_t each : items_in(spool)) items.push_back(each);
  }
  CHECK(items_in(spools[0]).size() < items.size());
  CHECK(is_range(items, 0, count));
}

TEST(an_arena_of_garbage_is_read_within_bounds) {
  const RingFolder rings;
  std::mt19937_64 chance(0);
  const auto now = static_cast<uint64_t>(boot_ns());
  const uint64_t likely[] = {0, 1, 2, 3, 8, 76, 0x80000005, now, now - 9, 1ull << 63, ~0ull >> 1};
  Registry registry(kLimits);
  registry.open_session({folder}, geteuid());
  uint64_t records = 0;
  for (int round = 0; round < 40; ++round) {
    const std::shared_ptr<Arena> arena = make_arena(rings.path, 64);
    Fd file = Fd::open(arena->path(), O_RDWR);
    arena->remove_file();
    RemoteArena remote(file, geteuid(), wire::Role::Steps);
    const auto scramble = [&](void* start, size_t size_bytes) {
      for (size_t at = 0; at < size_bytes; at += 8) {
        const uint64_t word = chance() % 8 ? likely[chance() % std::size(likely)] : chance();
        std::memcpy(static_cast<char*>(start) + at, &word, 8);
      }
    };
    scramble(&arena->header(), sizeof(ArenaHeader) + 8);
    scramble(&arena->state(0), 64 * sizeof(PageState));
    scramble(arena->name_area(), 4096);
    scramble(arena->page(0), 64 * kPageBytes);
    for (size_t page = 0; page < 64; page += 2) {
      const size_t table = chance() % kTableCount;
      arena->state(page).table = static_cast<uint32_t>(has_trait(table, kRollup) ? 0 : table);
    }

    Process& process = registry.add({0, getpid(), geteuid(), true, ""}, round % 2 + getpid());
    registry.admit(process, folder);
    remote.recover([&](const wire::Offer& offer, std::vector<wire::Run> runs) {
      if (round % 4 == 3) scramble(runs.data(), std::min<size_t>(runs.size(), 1) * sizeof runs[0]);
      RecordBuffer rows;
      RemoteArena::Reading reading = {process.main.names, process.identity(), 1 << 20, rows};
      if (!remote.read(runs, reading)) return;
      process.main.store(rows, offer.omissions);
      process.observe(wire::Role::Steps, rows, offer.omissions);
      registry.review_steps(process);
      process.open_steps.confirm_until(boot_ns() + 3600 * kSecond);
      process.store_open_steps();
      process.judge.stuck_steps();
    });
    records += process.records;
    for (const Frozen& part : registry.freeze({process.profile.key})) {
      for (const auto& segment : part.segments) SpoolReader().read(*segment);
    }
    registry.end(process);
    registry.limit_memory();
  }
  CHECK(records > 1000);
}

TEST(a_step_whose_end_is_drained_first_is_not_left_open) {
  OpenSteps steps;
  RecordBuffer ends, begins;
  ends.add(StepRecord{1, 2, 7, kNull, 1, kNoName});
  for (const int64_t id : {7, 8}) begins.add(StepBeginRecord{1, id, 1});
  steps.add(ends.batch(~TableSet()));
  steps.add(begins.batch(~TableSet()));
  CHECK(steps.by_id().size() == 1 && steps.by_id().count(8));
}

TEST(a_step_whose_end_may_have_been_dropped_is_not_left_open) {
  OpenSteps steps;
  RecordBuffer begins;
  begins.add(StepBeginRecord{10, 7, 1});
  begins.add(StepBeginRecord{30, 8, 1});
  steps.forget_until(20);
  steps.add(begins.batch(~TableSet()));
  CHECK(steps.by_id().size() == 1 && steps.by_id().count(8));
}

TEST(span_sampling_keeps_to_its_share_and_ends_with_the_load) {
  constexpr int64_t kReview = 200 * kMillisecond;
  constexpr double kTenthOfIt = kReview / 10.0;
  SpanBudget budget;
  CHECK(budget.stride(0.01, kReview, 0, kTenthOfIt) == 1);
  for (int review = 0; review < 3; ++review) budget.stride(0.01, kReview, 0, kTenthOfIt);
  CHECK(budget.stride(0.01, kReview, 0, kTenthOfIt) == 10);
  // Steps take half of the budget.
  CHECK(budget.stride(0.01, kReview, kTenthOfIt / 20, kTenthOfIt) == 20);
  CHECK(budget.stride(0.01, kReview, 0, kTenthOfIt / 20) == 1);
}

}  // namespace aco::engine
