"""A diff's causes lead to their layers."""

import pytest

from aco.govern.regression.root_cause.causes import RootCause
from aco.present.web.diff import Diff
from aco.present.web.rendering import layer_address


@pytest.mark.parametrize(
    ("cause", "subject", "evidence", "layer"),
    [
        ("node_slower", "/up/MatMul, /up/Add", [], "/up/MatMul"),
        ("changed_shapes", "/up/MatMul, /Tanh", ["runs as MatMul"], "/up/MatMul"),
        ("changed_shapes", "x", ["x: 1x8 -> 4x8", "most in /up/MatMul, /Tanh"], "/up/MatMul"),
        ("lost_fusion", "/Erf, /Div, /Mul and 2 more", ["executed nodes: 1 -> 5"], "/Erf"),
        ("cpu_fallback", "/Det", [], "/Det"),
        ("node_gone", "/Cast", [], None),
        ("cpu_contention", "waiting for a CPU", [], None),
    ],
)
def test_a_cause_leads_to_its_largest_part(cause, subject, evidence, layer):
    address = Diff.address_of(RootCause(cause, subject, 1000, evidence=evidence))
    assert address == (layer and layer_address(layer))
