import sys

import msgspec
import pytest
import torch
from rich.console import Console

from inspector.advice import facts
from inspector.audit import Audit, audit, supervisor, table
from inspector.errors import InspectorError

pytest.importorskip("expecttest")

POOLS = [
    f"{kind}_pool{rank}d"
    for kind in ("avg", "max", "adaptive_avg", "adaptive_max", "fractional_max")
    for rank in (2, 3)
]
SHAPE_ONLY = """gather take put masked_select cummax cummin fft.rfft nll_loss pad cholesky_solve
triangular_solve index_add index_copy complex""".split()
# A first derivative, one output or one lot of random values would clear each of these wrongly.
DECOYS = "linalg.det linalg.slogdet linalg.solve svd grid_sample relu mul".split()
DECOYS += ["nextafter"] * (torch.__version__ >= "2.13")


@pytest.fixture(scope="module")
def steps():
    return []


@pytest.fixture(scope="module")
def result(steps):
    return audit([*POOLS, *SHAPE_ONLY, *DECOYS], lambda *step: steps.append(step))


def test_the_rules_and_the_audit_agree(result):
    ruled = {(node, slot) for node, slots in facts.SHAPE_ONLY.items() for slot in slots}
    assert {(unread.node, unread.slot) for unread in result.unread} == ruled
    assert len(ruled) >= 25


def test_each_finding_has_its_formula_and_a_better_one(result):
    for unread in result.unread:
        assert unread.has_rule and unread.slot in unread.formula
        assert unread.better_formula not in (None, unread.formula)


def test_progress_counts_up_to_the_end(result, steps):
    assert [done for done, *_ in steps] == list(range(result.probed + 1))
    assert "linalg.det" in [name for *_, name in steps]


def test_the_result_is_json_and_a_table(result):
    assert msgspec.json.decode(msgspec.json.encode(result), type=Audit) == result
    console = Console(width=200)
    with console.capture() as capture:
        console.print(table(result))
    assert "gather_backward(grad, zeros_like(self)" in capture.get()


CRASHING = """
import faulthandler, os, runpy, signal, time
from inspector.audit.probe import Experiment

def reads(self, place, reads=Experiment.reads):
    if place.slot[0] == "CummaxBackward0":
        {fault}
    return reads(self, place)

def hurry(seconds, watch=faulthandler.dump_traceback_later, **options):
    hurry.now = lambda: watch(0.1, **options)

Experiment.reads, faulthandler.dump_traceback_later = reads, hurry
runpy.run_module("inspector.audit.child", run_name="__main__")
"""


@pytest.mark.parametrize(
    "fault",
    ["os.kill(os.getpid(), signal.SIGKILL)", "hurry.now(); time.sleep(60)"],
    ids=["crash", "hang"],
)
def test_the_audit_goes_on_after_a_fault(monkeypatch, fault):
    monkeypatch.setattr(supervisor, "_CHILD", (sys.executable, "-c", CRASHING.format(fault=fault)))
    found = audit(["cummax", "cummin"])
    assert found.crashed == ("cummax",)
    assert [unread.node for unread in found.unread] == ["CumminBackward0"]


def test_a_child_that_cannot_start_is_reported(monkeypatch):
    script = "import sys; sys.stdin.read(); sys.exit('no samples')"
    monkeypatch.setattr(supervisor, "_CHILD", (sys.executable, "-c", script))
    with pytest.raises(InspectorError, match="did not load: no samples"):
        audit()


def test_an_unknown_op_is_refused():
    with pytest.raises(InspectorError, match="'gahter'"):
        audit(["gather", "gahter"])


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(supervisor, "find_spec", lambda name: None)
    with pytest.raises(InspectorError, match="pip install expecttest"):
        audit()
