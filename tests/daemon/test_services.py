"""Live figures and what they trigger, fed by hand. Times are in seconds."""

import signal
from dataclasses import replace

import numpy as np
import pytest

from aco.arrays.histogram import histogram_of
from aco.daemon import triggers
from aco.daemon.config import Config
from aco.daemon.engine.types import (
    Died,
    GpuStatus,
    OpenStep,
    OpenWait,
    Outlier,
    ProcessInfo,
    ProcessStatus,
    Rollup,
)
from aco.daemon.rate_limits import RateLimits
from aco.daemon.services import MOST_JUDGED, MOST_KEPT, Services
from aco.govern.daemon_status import BOUNDS_NS
from aco.govern.sla.limits import Sla

S, MS = 10**9, 10**6
CONFIG = Config()
DECODE_1, DECODE_8 = ((("phase", "decode"), ("batch_size", size)) for size in (1, 8))


def process(service="api", uid=1, key=1):
    return ProcessInfo(key, 100 + key, uid, "serve.py", {"service": service}, True)


def rollup(durations, name="request", of=None):
    durations, histogram = np.asarray(durations, np.int64), histogram_of(durations)
    sums = int(durations.sum()), int(durations.min()), int(durations.max())
    lists = histogram.buckets.tolist(), histogram.counts.tolist()
    return Rollup(of or process(), name, 0, 0, len(durations), 0, 0, *sums, 1, *lists)


class Fed:
    def __init__(self, *rules):
        self.sla = Sla.model_validate({"limits": list(rules)}) if rules else None
        self.services, self.time_ns, self.alarms = Services(0), 0, []

    def second(self, *rollups, present=True, others=(), open_waits=None, **totals):
        self.time_ns += S
        own = ProcessStatus(process(), 0, 0, 0, 0, False, 0, 0, totals, open_waits or {})
        statuses = [replace(own, process=other) for other in others] + [own] * present
        patterns = self.sla.step_patterns() if self.sla else ()
        self.services.update(self.time_ns, statuses, list(rollups), patterns)
        for service in self.services.by_key.values():
            self.alarms += triggers.shifts(service, self.time_ns, CONFIG)
            if self.sla:
                service.findings = list(triggers.SlaWatch().judge(self.sla, service))
        self.services.end_tick(CONFIG.sla_window)
        return self.services.statuses(None)


def breaches(services):
    return {
        (own.service, found.step)
        for own in services
        for found in own.sla
        if found.status == "breach"
    }


def on_gpu(host_ns, device_ns):
    device = histogram_of(device_ns)
    lists = {"device_buckets": device.buckets.tolist(), "device_counts": device.counts.tolist()}
    return replace(rollup(host_ns), **lists)


def test_totals_hold_every_step_and_recent_figures_only_the_window():
    fed, random = Fed(), np.random.default_rng(0)
    early, late = (random.lognormal(mean, 1, (40, 200)).astype(np.int64) for mean in (17, 14))
    for durations in (*early, *late):
        [service] = fed.second(rollup(durations))
    [step], every = service.steps, np.concatenate([early, late]).ravel()
    assert (step.count, step.total_ns, step.rate_hz) == (16_000, every.sum(), 200)
    assert step.median_ns == pytest.approx(np.median(late[-30:]), rel=0.01)
    for bound_ns, count in zip(BOUNDS_NS, step.at_most, strict=True):
        assert (every <= bound_ns).sum() <= count <= (every <= bound_ns * 1.016).sum()


def test_a_flood_of_names_is_bounded_still_counted_and_leaves_room_for_other_users():
    fed = Fed()
    flood = [rollup([MS], f"name {n}", process(f"service {n % 400}")) for n in range(2000)]
    *flooded, other = fed.second(*flood, rollup([MS], of=process(uid=2)))
    assert sum(step.count for service in flooded for step in service.steps) == 2000
    assert len(flooded) <= MOST_KEPT // 2 + 2
    assert sum(len(service.steps) for service in flooded) <= MOST_KEPT + 1
    assert (other.uid, other.steps[0].name) == (2, "request")
    assert fed.services.statuses(2) == [other]
    fed.time_ns += 400 * S
    assert fed.second(present=False) == []


@pytest.mark.parametrize("still_running", [False, True])
def test_another_program_s_names_and_versions_silence_no_limit(still_running):
    fed = Fed({"median": "5ms"})
    noisy = [replace(process(key=n), labels={"version": str(n)}) for n in range(2, 202)]
    flood = [rollup([MS], f"name {n}", noisy[n % 200]) for n in range(3000)]
    fed.second(*flood, others=noisy, present=False)
    services = fed.second(rollup([9 * MS] * 10), others=noisy * still_running)
    assert breaches(services) == {("api", "request")}
    assert [step.name for own in services if own.service == "api" for step in own.steps] == [
        "request"
    ]


def test_a_service_s_own_flood_of_names_silences_no_limit_and_no_detector():
    fed = Fed({"median": "5ms"}, {"step": "job *", "slowest": "20ms"})
    fed.second(*(rollup([MS] * 2, f"name {n}") for n in range(3000)))
    for second in range(25):
        [service] = fed.second(rollup([(2 if second < 15 else 6) * MS] * 50))
    assert breaches([service]) == set()
    assert [alarm.incident.step_name for alarm in fed.alarms] == ["request"]
    [service] = fed.second(rollup([6 * MS] * 500), rollup([30 * MS], "job 7"))
    assert breaches([service]) == {("api", "request"), ("api", "job *")}
    assert len(service.steps) == MOST_KEPT // 2 + 1
    assert sum(step.count for step in service.steps) == 6000 + 25 * 50 + 501
    assert len(fed.services.by_key[1, "api", None, None].names.unlabelled) == MOST_JUDGED


def test_names_that_differ_only_past_the_cut_are_judged_apart_and_share_no_label():
    long = "x" * 300
    fed = Fed({"step": long + "b", "median": "5ms"})
    [service] = fed.second(rollup([9 * MS] * 9, long + "a"), rollup([9 * MS] * 5, long + "b"))
    assert [step.name for step in service.steps] == ["x" * 200, "(other names)"]
    assert [(found.status, found.steps) for found in service.sla] == [("breach", 5)]


def test_open_steps_count_while_they_are_open_and_lost_ones_for_a_window():
    fed = Fed({"slowest": "1s"})

    def status(**given):
        [service] = fed.second(rollup([MS] * 10), **given)
        return [found.status for found in service.sla]

    assert status(open_waits={"request": [OpenWait(4 * S)] * 50}) == ["breach"]
    assert status() == ["pass"]
    states = [status(lost_steps=8) for _ in range(32)]
    assert (states[0], states[29], states[31]) == (["inconclusive"], ["inconclusive"], ["pass"])


def test_the_live_sla_judges_gpu_time_and_does_not_pass_an_unknown_one():
    fed = Fed({"median": "5ms"})
    [service] = fed.second(on_gpu([MS] * 20, [8 * MS] * 20))
    [finding], [live] = service.sla, fed.services.by_key.values()
    incident = triggers.of_breach(live, finding, S, CONFIG).incident
    assert (finding.status, incident.by_gpu_time) == ("breach", True)
    assert "GPU time" in incident.message
    for reason, status in {"overlap": "inconclusive", "onnxruntime": "pass"}.items():
        untimed = replace(rollup([MS] * 20), device_untimed={reason: 20})
        [service] = Fed({"median": "5ms"}).second(untimed)
        assert [found.status for found in service.sla] == [status]


@pytest.mark.parametrize(("host_ms", "fires"), [(1, True), (30, False)])
def test_a_rise_of_the_gpu_s_median_is_a_shift_where_it_sets_the_pace(host_ms, fires):
    fed = Fed()
    for second in range(30):
        fed.second(on_gpu([host_ms * MS] * 20, [(8 if second < 20 else 16) * MS] * 20))
    assert [alarm.incident.by_gpu_time for alarm in fed.alarms] == [True] * fires
    assert all("median GPU time of request" in alarm.incident.message for alarm in fed.alarms)


def test_failures_are_given_for_the_window_and_in_all():
    fed = Fed()
    fed.second(replace(rollup([MS] * 9), failed=7))
    for _ in range(40):
        fed.second()
    [service] = fed.second(replace(rollup([MS] * 9), failed=2))
    assert (service.steps[0].failed, service.steps[0].recent_failed) == (9, 2)


def test_throttled_time_is_not_also_contention():
    fed = Fed()
    fed.second(run_queue_ns=50, throttled_ns=0, gc_ns=5)
    [service] = fed.second(run_queue_ns=150, throttled_ns=70, gc_ns=5)
    assert service.time_lost_ns == {"cpu_contention": 80, "cpu_throttling": 70, "gc": 5}


@pytest.mark.parametrize(("factor", "fires"), [(1, False), (1.1, False), (0.5, False), (1.6, True)])
def test_only_a_large_rise_of_the_median_is_a_shift(factor, fires):
    fed, random = Fed(), np.random.default_rng(1)
    for second in range(120):
        level = 10 * MS * random.normal(1, 0.02) * (factor if second >= 100 else 1)
        fed.second(rollup(level * random.lognormal(0, 0.1, 50)))
    assert bool(fed.alarms) == fires
    for alarm in fed.alarms:
        assert alarm.incident.trigger in ("ewma", "cusum")
        assert alarm.incident.since_ns == pytest.approx(100 * S, abs=2 * S)
        assert alarm.incident.time_ns <= 105 * S


def test_throughput_is_judged_only_once_the_window_is_full():
    fed, watch = Fed(), triggers.SlaWatch()
    sla = Sla.model_validate({"throughput": "20/s", "power": "300W", "memory": "1kB"})
    states = []
    for _ in range(32):
        fed.second(rollup([MS] * 10), rss_bytes=999)
        gpus = [GpuStatus(0, "amd", "", "", 0, {"power_w": watts}) for watts in (100, 400)]
        watch.see_gpus(gpus, fed.time_ns, CONFIG.sla_window)
        [service] = fed.services.by_key.values()
        states.append([(found.status, found.value) for found in watch.judge(sla, service)])
    assert states[10] == [("inconclusive", None), ("breach", 400), ("pass", 999)]
    assert states[-1][0] == ("breach", 10)


def outlier(duration_ms, **whose):
    found = Outlier(process(**whose), "request", 7, 0, duration_ms * MS, MS, 0)
    return triggers.of_outlier(found, None, CONFIG)


def test_the_cooldown_holds_back_repeats_but_not_worse_outliers_deaths_or_other_services():
    limits = RateLimits()
    death = triggers.of_death(Died(process(), 0, [], False, -signal.SIGKILL))
    alarms = [outlier(20), outlier(30), outlier(500), outlier(600), death, death]
    alarms += [outlier(20, service="other"), outlier(20, uid=2)]
    admitted = [limits.admits(alarm, CONFIG, S) for alarm in alarms]
    assert admitted == [True, False, True, False, True, False, True, True]
    assert limits.admits(outlier(20), CONFIG, 61 * S)


def test_each_user_has_an_hourly_allowance():
    limits = RateLimits()
    assert sum(limits.admits(outlier(20, service=str(n)), CONFIG, S) for n in range(99)) == 30
    assert limits.admits(outlier(20, uid=2), CONFIG, S)
    assert limits.admits(outlier(20), CONFIG, 3601 * S)


def test_neither_a_lesser_incident_nor_another_service_s_many_use_up_the_allowance():
    limits, cut = RateLimits(), [OpenStep("request", 1, 0)]
    terminated = triggers.of_death(Died(process(), 0, cut, False, -signal.SIGTERM))
    killed = triggers.of_death(Died(process(), 0, [], False, -signal.SIGKILL))
    for lesser, graver in ((terminated, killed), (outlier(20), outlier(500))):
        times_ns = [61 * S * n for n in range(40)]
        assert sum(limits.admits(lesser, CONFIG, time_ns) for time_ns in times_ns) == 30
        assert limits.admits(graver, CONFIG, times_ns[-1])
    assert limits.admits(outlier(20, service="quiet"), CONFIG, times_ns[-1])


@pytest.mark.parametrize(
    ("status", "oom_kill_seen", "is_incident"),
    [
        (None, False, False),
        (None, True, True),
        (-15, True, False),
        (0, False, False),
        (-6, False, True),
    ],
)
def test_an_idle_ending_is_an_incident_only_if_it_is_known_to_be_bad(
    status, oom_kill_seen, is_incident
):
    assert bool(triggers.of_death(Died(process(), 0, [], oom_kill_seen, status))) == is_incident


def test_a_death_names_the_open_step_and_the_out_of_memory_killer():
    death = Died(process(), 5 * S, [OpenStep("decode", 9, 3 * S)], False)
    assert triggers.of_death(death).incident.message == (
        "api (pid 101) ended abruptly, 2.00 s into decode"
    )
    assert "out-of-memory" in triggers.of_death(replace(death, oom_kill_seen=True)).incident.message


def alike(name="engine", **times_by_shape):
    classes = {}
    for shape, times_ns in times_by_shape.values():
        histogram = histogram_of(times_ns)
        counts = dict(zip(histogram.buckets.tolist(), histogram.counts.tolist(), strict=True))
        classes[shape] = counts, {}, 7
    every = np.concatenate([times_ns for _, times_ns in times_by_shape.values()])
    return replace(rollup(every, name), alike=classes)


def test_a_change_in_traffic_is_no_shift_and_slower_like_steps_are_one():
    fed, chance = Fed(), np.random.default_rng(0)

    def seconds(count, small, large, factor=1):
        for _ in range(count):
            one, eight = (
                chance.normal(ms * MS * factor, MS, n) for ms, n in ((20, small), (60, large))
            )
            fed.second(alike(one=(DECODE_1, one), eight=(DECODE_8, eight)))

    seconds(40, 30, 1), seconds(40, 1, 15)
    assert fed.alarms == []
    seconds(10, 0, 15, factor=1.5)
    [alarm] = fed.alarms
    assert "of engine (decode, batch_size 8) in api rose by" in alarm.incident.message


def test_a_step_beside_an_engine_is_measured_against_the_engine_s_step():
    fed = Fed()
    fed.second(alike(one=(DECODE_1, [50 * MS] * 20)))
    [service] = fed.services.by_key.values()
    jitter, stall = (Outlier(process(), "schedule", 7, 0, ms * MS, MS // 10, 0) for ms in (30, 900))
    assert triggers.of_outlier(jitter, service, CONFIG) is None
    assert triggers.of_outlier(stall, service, CONFIG)
    assert triggers.of_outlier(jitter, None, CONFIG)


def test_an_engine_that_is_a_little_late_is_an_incident_only_the_third_time_in_30_s():
    fed = Fed()
    fed.second(alike(one=(DECODE_1, [47 * MS] * 20)))
    [service] = fed.services.by_key.values()

    def alarms(second):
        start_ns = second * 1000 * MS
        late = Outlier(process(), "engine", 7, start_ns, start_ns + 144 * MS, 47 * MS, 0)
        return bool(triggers.of_outlier(late, service, CONFIG))

    assert [*map(alarms, (0, 20, 40, 60, 61))] == [False, False, False, False, True]


def test_a_shift_is_found_among_classes_that_are_each_too_rare_for_a_detector():
    fed, chance = Fed(), np.random.default_rng(0)

    def seconds(count, sizes, factor=1):
        for _ in range(count):
            times = {
                str(size): ((("items", size),), chance.normal(size * factor, size / 20, 1) * MS)
                for size in chance.choice(sizes, 6, replace=False).tolist()
            }
            fed.second(alike(**times))

    seconds(60, range(10, 40)), seconds(30, range(30, 60))
    assert fed.alarms == []
    seconds(10, range(10, 60), factor=1.5)
    assert ["rose by" in alarm.incident.message for alarm in fed.alarms] == [True]
