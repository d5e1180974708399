"""The code in the README, the manual and the demo runs as written."""

import re
import runpy

import jax
import matplotlib.pyplot as plt
import pytest

from tests.optional import flax_nnx
from tests.oracles import ROOT

PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text()
]


@pytest.fixture(autouse=True)
def _as_a_user_runs_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with jax.numpy_rank_promotion("allow"):
        yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    names = {}
    exec(compile(code, page.name, "exec"), names)
    assert len(names) > 1


BRIEF = {
    "digits": {"steps": 2, "names": ["graph TV", "logit pairing"]},
    "forecaster": {"steps": 2},
    "neumann": {"steps": 2},
    "outliers": {"steps": 2},
}


@pytest.mark.parametrize(
    "name", sorted({path.stem for path in ROOT.glob("examples/*.py")} - {"networks"})
)
def test_an_example_saves_its_plot(name, tmp_path, monkeypatch):
    if name == "forecaster":
        flax_nnx()
    monkeypatch.syspath_prepend(ROOT / "examples")
    runpy.run_path(str(ROOT / f"examples/{name}.py"))["main"](**BRIEF.get(name, {}))
    assert (tmp_path / f"{name}.png").stat().st_size > 10_000
