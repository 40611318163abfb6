import shutil

from support.programs import ROOT, need, run


def test_the_release_workflow_passes_actionlint():
    need(shutil.which("actionlint"), "actionlint, which conda-forge has")
    assert run(["actionlint", ROOT / ".github/workflows/wheels.yml"]).stdout == ""
