"""Single steps in the report: what each was, why it was slow, and links to its time and code."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import pyarrow.compute as pc

from aco.analyze.code.frames import Frame
from aco.analyze.code.open_steps import OpenStep
from aco.analyze.like_steps import SLOW_RATIO
from aco.analyze.serving.results import SlowRequest
from aco.analyze.summary import Summary
from aco.analyze.time_lost.slowest import SlowStep
from aco.present.web.rendering import function_address
from aco.present.words import code, frames, serving, time_lost, units
from aco.store.attributes import Value, step_attributes
from aco.store.bundle import Bundle


@dataclass(frozen=True)
class AskedStep:
    """The step that the reader asked for, with the summary of only that step."""

    step_id: int
    summary: Summary


@dataclass(frozen=True)
class StepCard:
    title: str
    text: str
    attributes: dict[str, Value]
    # Addresses within the page, by label. The first is the step's place on the timeline.
    links: dict[str, str]
    # The keys of the attributes that stood out.
    marked: list[str] = field(default_factory=list)
    # Where an open step is, innermost first, and the frame that answers for it.
    stack: list[Frame] = field(default_factory=list)
    place: Frame | None = None


@dataclass(frozen=True)
class StepCards:
    """Makes the cards of one page."""

    bundle: Bundle
    origin_ns: int
    # The steps that the flame graph can be narrowed to.
    sampled: Collection[int]

    def of_slow_step(self, step: SlowStep) -> StepCard:
        links = self._links(step.step_id, step.start_ns, step.duration_ns)
        for place in step.code[:1]:
            if place.role != "step" and place.step_id in self.sampled:
                links["Code that held it up"] = f"#code={place.step_id}"
        return StepCard(
            frames.step_title(step.name, step.attributes, f"{step.number:,}"),
            time_lost.why_slow(step),
            step.attributes,
            links,
            [own.key for own in step.standing_out],
        )

    def of_request(self, request: SlowRequest) -> StepCard:
        links = self._links(request.step_id, request.start_ns, request.duration_ns)
        attributes = step_attributes(self.bundle, [request.step_id])[request.step_id]
        links["Waterfall"] = f"#request={request.step_id}"
        # A server's request has no samples of its own: its code ran in the engine's steps.
        if places := [place for part in request.parts for place in part.code]:
            function = max(places, key=lambda place: place.ns).function
            links["Code of its slow steps"] = f"{function_address(function)}&code=slow"
        return StepCard(serving.title(request), serving.parts_line(request), attributes, links)

    def of_open_steps(self, steps: list[OpenStep]) -> list[StepCard]:
        """A card for the oldest of the steps at each place."""
        alike: dict[object, list[OpenStep]] = {}
        for step in steps:
            alike.setdefault((step.name, *step.stack), []).append(step)
        cards = []
        for step, *others in alike.values():
            text = f"pid {step.pid}, thread {step.tid}"
            text += f"; {len(others):,} more at the same place" * bool(others)
            links, title = self._links(step.step_id), code.open_step(step)
            cards.append(StepCard(title, text, step.attributes, links, [], step.stack, step.place))
        return cards

    def of_asked_step(self, asked: AskedStep) -> StepCard | None:
        """None if the session has no row of it."""
        summary = asked.summary
        if summary.serving and summary.serving.slowest_requests:
            return self.of_request(summary.serving.slowest_requests[0])
        if summary.steps.open:
            return self.of_open_steps(summary.steps.open)[0]
        if summary.forensics and summary.forensics.slowest_steps:
            step = summary.forensics.slowest_steps[0]
            card = self.of_slow_step(step)
            took = f"{units.duration(step.duration_ns)} (usual: {units.duration(step.median_ns)})"
            text = (
                card.text if step.duration_ns > SLOW_RATIO * step.median_ns else "It was not slow."
            )
            return replace(card, title=f"{card.title} took {took}", text=text)
        pieces = self.bundle.pieces("steps", ["name", "start_ns", "end_ns", "step_id"])
        is_asked = pc.field("step_id") == asked.step_id
        for row in (row for piece in pieces for row in piece.filter(is_asked).to_pylist()):
            attributes = step_attributes(self.bundle, [asked.step_id])[asked.step_id]
            duration_ns = row["end_ns"] - row["start_ns"]
            title = (
                f"{frames.step_title(row['name'], attributes)} took {units.duration(duration_ns)}"
            )
            links = self._links(asked.step_id, row["start_ns"], duration_ns)
            return StepCard(title, "", attributes, links)
        return None

    def _links(
        self, step_id: int | None, start_ns: int | None = None, duration_ns: int = 0
    ) -> dict[str, str]:
        parts = [] if step_id is None else [f"step={step_id}"]
        if start_ns is not None:
            from_ns, margin_ns = start_ns - self.origin_ns, duration_ns // 4
            parts.insert(0, f"t={from_ns - margin_ns},{from_ns + duration_ns + margin_ns}")
        links = {"Timeline": "#" + ("&".join(parts) or "timeline")}
        return links | ({"Code": f"#code={step_id}"} if step_id in self.sampled else {})
