#include <signal.h>
#include <sys/wait.h>

#include <random>
#include <thread>

#include "base/clock.hpp"
#include "core/recorder/drain_pace.hpp"
#include "core/recorder/recorder.hpp"
#include "core/spool/writer.hpp"
#include "fixtures.hpp"

using namespace aco;

namespace {

struct Died {};

// A drainer that dies just before or just after its batch reaches the spool.
struct DyingSink final : BatchSink {
  DyingSink(BatchSink& real, bool after) : spool(real), after_writing(after) {}
  BatchSink& spool;
  bool after_writing;

  bool write(const Batch& batch) override {
    if (after_writing) spool.write(batch);
    throw Died();
  }
};

}  // namespace

TEST(an_arena_has_one_drainer_at_a_time) {
  const auto arena = make_arena(folder, 64);
  const auto other_view = Arena::attach(arena->path());
  auto first = Drain::try_take(arena);
  CHECK(first && !Drain::try_take(other_view));
  first.reset();
  CHECK(Drain::try_take(other_view));
}

TEST(a_batch_cut_short_on_either_side_of_its_write_is_stored_once) {
  const auto arena = make_arena(folder, 64);
  RingWriter rings(arena);
  int64_t next = 0;
  for (const bool after_writing : {false, true, true, false}) {
    for (int count = 0; count < 100; ++count) rings.write(span_with_id(next++));
    SpoolWriter spool(*arena, folder);
    DyingSink sink(spool, after_writing);
    try {
      Drain::try_take(arena)->run(sink);
      CHECK(false);
    } catch (const Died&) {
    }
  }
  SpoolWriter spool(*arena, folder);
  Drain::try_take(arena)->run(spool);
  CHECK(is_range(spooled_span_ids(folder), 0, next));
  CHECK(arena->header().counts.consumed[kSpans] == 400);
}

TEST(drainers_in_other_processes_killed_at_random_lose_and_repeat_nothing) {
  const auto arena = make_arena(folder, 2048);
  RingWriter rings(arena);
  std::mt19937 random(1);
  int64_t next = 0;
  for (int round = 0; round < 150; ++round) {
    const pid_t drainer = fork();
    if (drainer == 0) {
      const auto view = Arena::attach(arena->path());
      auto drain = Drain::try_take(view);
      CHECK(drain);
      for (SpoolWriter spool(*view, folder);;) drain->run(spool);
    }
    // Killed only once it is at work, and while there is work.
    const uint64_t progress = arena->header().progress;
    rings.write(span_with_id(next++));
    while (arena->header().progress == progress) usleep(50);
    for (auto count = random() % 1500; count > 0; --count) rings.write(span_with_id(next++));
    kill(drainer, SIGKILL);
    int status;
    CHECK(waitpid(drainer, &status, 0) == drainer && WIFSIGNALED(status));
  }
  SpoolWriter spool(*arena, folder);
  Drain::try_take(arena)->run(spool);
  CHECK(arena->header().overflowed[kSpans] == 0);
  CHECK(is_range(spooled_span_ids(folder), 0, next));
  CHECK(arena->header().counts.consumed[kSpans] == static_cast<uint64_t>(next));
}

TEST(an_arena_full_of_garbage_is_drained_within_its_bounds) {
  std::mt19937 random(2);
  const auto arena = make_arena(folder, 64);
  const ArenaOffsets offsets(64);
  auto* bytes = reinterpret_cast<unsigned char*>(&arena->header());
  size_t records = 0;
  for (int round = 0; round < 200; ++round) {
    // Mostly small numbers, which pass the first checks and reach the later ones.
    const auto scribble = [&](size_t from, size_t count) {
      for (size_t at = from; at < from + count; ++at) {
        bytes[at] = static_cast<unsigned char>(at % 4 == 0     ? random() % 9
                                               : random() % 16 ? 0
                                                               : random());
      }
    };
    scribble(0, offsets.bitmap + 8);
    scribble(offsets.states, 64 * sizeof(PageState));
    scribble(offsets.names, 256);
    scribble(offsets.pages, 64 * kPageBytes / 8);
    SpoolWriter spool(*arena, folder);
    records += Drain::try_take(arena)->run(spool);
  }
  CHECK(records > 0);
  for (const std::string& path : segments_in(folder)) SpoolReader().read(*read_file(path));
}

TEST(a_burst_wakes_the_drain_once_and_a_light_load_never) {
  constexpr int64_t kSpansInPage = kPageBytes / sizeof(SpanRecord);
  const auto arena = make_arena(folder, 1024);
  const Bell& bell = arena->header().bell;
  RingWriter rings(arena);
  const int64_t deadline = boot_ns() + 120 * kSecond;
  std::atomic<bool> is_awake = false;
  std::thread drain([&] {
    DrainPace(*arena, boot_ns()).sleep(deadline, 0, false);
    is_awake = true;
  });
  for (int64_t id = 0; id < 20 * kSpansInPage; ++id) rings.write(span_with_id(id));
  usleep(20'000);
  CHECK(bell.count() == 0 && !is_awake);
  for (int64_t id = 0; id < 300 * kSpansInPage; ++id) rings.write(span_with_id(id));
  drain.join();
  CHECK(bell.count() <= 1 && boot_ns() < deadline);
}

TEST(a_recorder_flushes_and_stops_while_threads_write) {
  const auto recorder = Recorder::start({folder, folder, 8 << 20, 1 << 30, kMillisecond});
  std::thread writer([&] {
    RingWriter rings(recorder->arena());
    for (int64_t id = 0; id < 50'000; ++id) {
      rings.write(span_with_id(id, recorder->names().intern(std::to_string(id % 100))));
    }
  });
  recorder->watch(getppid());
  for (int count = 0; count < 20; ++count) CHECK(recorder->flush(30 * kSecond));
  writer.join();
  recorder->stop();
  CHECK(recorder->wait_until_finished(30 * kSecond));
  CHECK(access(recorder->arena()->path().c_str(), F_OK) != 0);
  CHECK(is_range(spooled_span_ids(folder), 0, 50'000));
  // Its threads are detached, and release it as they end.
  while (recorder.use_count() > 1) usleep(1000);
}
