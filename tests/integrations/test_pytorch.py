"""Each test is a process, so that torch and its patches stay out of the others."""

import json
import os
import sys
import textwrap
from collections import Counter

import pytest
from support.programs import only_session, paths, rows, run_program
from support.standins import rocm

MODEL = """
import copy, json, pickle, torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.act = nn.Linear(2, 2), nn.ReLU()
    def forward(self, x):
        return self.act(self.linear(x))

class Net(nn.Module):
    def __init__(self, blocks=2):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(blocks))
    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x

x = torch.ones(2)
"""
NET = [
    "Net",
    *(
        f"Net/blocks.{n}{tail}"
        for n in "01"
        for tail in ("", f"/blocks.{n}.act", f"/blocks.{n}.linear")
    ),
]


def with_torch(source, **variables):
    return run_program(MODEL + textwrap.dedent(source), **variables).stdout


def under(step, session):
    return [path.partition("/")[2] for path in paths(session) if path.startswith(f"{step}/")]


def test_what_is_no_module_is_refused_without_importing_torch():
    printed = run_program(
        """
        try:
            aco.trace_modules(len)
        except aco.AcoError as error:
            print(error, "torch" in sys.modules)
        """
    ).stdout
    assert printed.endswith("Give a torch.nn.Module. False\n")


@pytest.mark.full
def test_modules_are_spans_until_removed_and_copies_are_left_alone():
    with_torch(
        """
        import gc, weakref
        model, plain_call = Net(), nn.Module.__call__
        model.unused = nn.LSTM(2, 2)
        expected, pickled = model(x), pickle.dumps(model)
        with aco.trace_modules(model) as handle:
            with aco.trace("traced"):
                assert torch.equal(model(x), expected)
            assert len(pickle.dumps(model)) == len(pickled) and b"aco" not in pickle.dumps(model)
            with aco.trace("copies"):
                copy.deepcopy(model)(x), pickle.loads(pickle.dumps(model))(x), Net()(x)
            inner = aco.trace_modules(model.blocks[0])
            with aco.trace("twice"):
                model(x)
        with aco.trace("inner"):
            model(x)
        inner.remove(), inner.remove(), handle.remove()
        with aco.trace("removed"):
            model(x)
        assert nn.Module.__call__ is plain_call

        aco.trace_modules(model)
        gc.collect()
        with aco.trace("no handle"):
            model(x)
        alive = weakref.ref(model)
        del model
        gc.collect()
        assert alive() is None
        with aco.trace("freed"):
            [Net()(x) for _ in range(50)]
        """
    )
    session = only_session()
    assert under("traced", session) == under("twice", session) == under("no handle", session) == NET
    assert under("inner", session) == ["Block", "Block/act", "Block/linear"]
    assert under("copies", session) == under("removed", session) == under("freed", session) == []


@pytest.mark.full
def test_exceptions_threads_and_shared_or_re_entered_modules_keep_their_nesting():
    with_torch(
        """
        import threading

        class Call(nn.Module):
            def forward(self, module):
                return module()

        model = nn.ModuleDict({"first": (shared := Call()), "second": shared, "other": Call()})
        aco.trace_modules(model)
        with aco.trace("nested"):
            model["second"](module=lambda: shared(lambda: model["other"](int)))

        def interrupt():
            raise KeyboardInterrupt
        with aco.trace("interrupted"):
            try:
                shared(interrupt)
            except KeyboardInterrupt:
                model["other"](int)

        all_inside = threading.Barrier(4)
        def serve(name):
            with aco.trace(name):
                shared(all_inside.wait)
        threads = [threading.Thread(target=serve, args=(f"thread {n}",)) for n in range(4)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        """
    )
    session = only_session()
    assert under("nested", session) == ["first", "first/first", "first/first/other"]
    assert under("interrupted", session) == ["first", "other"]
    assert [row["error"] for row in rows(session, "spans") if row["failed"]] == [
        "KeyboardInterrupt"
    ]
    assert [under(f"thread {n}", session) for n in range(4)] == [["first"]] * 4


@pytest.mark.full
def test_a_fused_path_stays_fused():
    printed = with_torch(
        """
        layer = nn.TransformerEncoderLayer(8, 2, batch_first=True).eval()
        with aco.trace_modules(layer), torch.no_grad(), torch.profiler.profile() as profile:
            layer(torch.ones(1, 3, 8))
        print([event.name for event in profile.events()])
        """
    )
    assert "_transformer_encoder_layer_fwd" in printed


@pytest.mark.full
def test_other_tracers_see_the_same_model():
    with_torch(
        """
        model = Net()
        with aco.trace_modules(model):
            converted = [
                torch.fx.symbolic_trace(model),
                torch.jit.trace(model, x),
                torch.export.export(model, (x,)).module(),
            ]
            assert all(torch.equal(each(x), model(x)) for each in converted)
            with aco.trace("after"):
                model(x)
        """
    )
    assert under("after", only_session()) == NET


@pytest.mark.full
def test_torch_compile_makes_the_same_graphs_with_and_without_it():
    printed = with_torch(
        """
        import contextlib

        class Broken(Net):
            def forward(self, x):
                x = self.blocks[0](x)
                torch._dynamo.graph_break()
                return self.blocks[1](x)

        def graphs(traced):
            made = []
            def backend(graph, inputs):
                made.append(len(graph.graph.nodes))
                return graph.forward
            torch._dynamo.reset()
            # More kinds of model than Dynamo keeps graphs for one function.
            kinds = [{} for _ in range(10)]
            for number, scope in enumerate(kinds):
                exec(f"def forward(self, x): return self.blocks[0](x) + {number}", scope)
            many = [type("Many", (Net,), {"forward": scope["forward"]})() for scope in kinds]
            whole, regional, broken = Net(), Net(), Broken()
            expected = whole(x)
            for block in regional.blocks:
                block.compile(backend=backend, fullgraph=True)
            models = {
                "whole": torch.compile(whole, backend=backend, fullgraph=True),
                "regional": regional,
            }
            with contextlib.ExitStack() as stack:
                for model in [*models.values(), broken, *many] if traced else []:
                    stack.enter_context(aco.trace_modules(model))
                # These are traced first, and compiled afterwards.
                models["broken"] = torch.compile(broken, backend=backend)
                models |= {n: torch.compile(each, backend=backend) for n, each in enumerate(many)}
                for name, model in models.items():
                    with aco.trace(f"{name}" if traced else "plain"):
                        model(x), model(x)
                assert torch.equal(models["whole"](x), expected)
            return made
        print(json.dumps([graphs(True), graphs(False)]))
        """
    )
    traced, plain = json.loads(printed)
    assert traced == plain
    session = only_session()
    assert under("whole", session) == ["Net"] * 2
    assert under("9", session) == ["Many"] * 2
    assert Counter(under("regional", session)) == {"Net": 2, "Net/blocks.0": 2, "Net/blocks.1": 2}


@pytest.mark.full
def test_a_kernel_belongs_to_the_layer_that_launched_it():
    with_torch(
        """
        from support.standins import gpu

        aco.start(kernels=True)
        model = Net()
        for name in ("blocks.0.linear", "blocks.1.act"):
            model.get_submodule(name).register_forward_pre_hook(lambda *_, n=name: gpu.launch(n))
        with aco.trace_modules(model), aco.trace():
            model(x)
        """,
        **rocm.environment(),
        PYTHONPATH=os.pathsep.join(sys.path),
    )
    session = only_session()
    spans = {row["span_id"]: row["name"] for row in rows(session, "spans")}
    assert [(row["name"], spans[row["span_id"]]) for row in rows(session, "kernels")] == [
        ("blocks.0.linear", "blocks.0.linear"),
        ("blocks.1.act", "blocks.1.act"),
    ]


@pytest.mark.full
def test_attributes_and_tokens_cause_no_graph_break():
    run_program(
        """
        import torch

        def function(tensor):
            with aco.trace("step", request_id="7f3") as step, aco.span("part", size=1) as span:
                step.set(cache="miss"), span.token(2), aco.annotate(tier="free")
                return tensor + 1

        assert torch.compile(function, backend="eager", fullgraph=True)(torch.ones(1)).item() == 2
        """
    )
