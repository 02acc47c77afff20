"""Every example in a docstring, the README or docs/ runs."""

import doctest
import importlib
import pkgutil
import re
from pathlib import Path

import jax
import pytest

import jstructreg as jsr

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
MODULES = [
    importlib.import_module(module.name)
    for module in pkgutil.walk_packages(jsr.__path__, "jstructreg.")
    if not module.name.endswith("__main__")
]
EXAMPLES = [test for module in MODULES for test in doctest.DocTestFinder().find(module)]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("test", [test for test in EXAMPLES if test.examples], ids=lambda t: t.name)
def test_docstring(test, x64_off):
    assert doctest.DocTestRunner().run(test).failed == 0


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_page(page, tmp_path, monkeypatch):
    """The blocks of a page share a namespace, and start with x64 off as a reader's would."""
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    jax.config.update("jax_enable_x64", False)
    try:
        for block in BLOCK.finditer(text):
            padding = "\n" * text.count("\n", 0, block.start(1))  # so that tracebacks give the line
            exec(compile(padding + block[1], str(page), "exec"), namespace)
    finally:
        jax.config.update("jax_enable_x64", True)


@pytest.mark.parametrize("name", jsr.__all__)
def test_public_names_have_docstrings(name):
    text = getattr(jsr, name).__doc__
    assert text and not text.startswith(f"{name}(")  # a dataclass makes one from its signature
