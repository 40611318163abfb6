from pathlib import Path

import pytest

from aco import _native


@pytest.mark.parametrize("owner", ["Wenzel Jakob", "NVIDIA", "Facebook"])
def test_the_build_installs_the_notices_of_what_it_compiles_in(owner):
    assert owner in Path(_native.__file__).with_name("THIRD_PARTY_NOTICES.txt").read_text()
