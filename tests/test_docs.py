"""The examples of the README and the docs run without a warning, and their links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def commands(page):
    """The arguments of each `jaxbandit` command, also where it ends a chain."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ")
    found = re.findall(r"(?:^|&& \.venv/bin/)jaxbandit (.*)", lines, re.M)
    return [shlex.split(line, comments=True) for line in found]


def python(*arguments, folder):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, f"{arguments}\n{done.stderr}"
    # Python's form and the command's. Unlike `-W error`, this hears from workers' processes too.
    assert not re.search(r"Warning: |jaxbandit: warning: ", done.stderr), done.stderr
    return done.stdout


@pytest.mark.example
@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "python") or commands(p)], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    for text in blocks(page, "toml"):
        if named := re.match(r"# (\S+\.toml)\n", text):
            (tmp_path / named[1]).write_text(text, "utf-8")
    for name, text in re.findall(
        r"`(\S+\.csv)`:\n\n```csv\n(.*?)```", page.read_text("utf-8"), re.S
    ):
        (tmp_path / name).write_text(text, "utf-8")
    # One process for the page, since importing JAX takes seconds.
    calls = [f"assert main({arguments!r}) == 0" for arguments in commands(page)]
    program = ["from jaxbandit.cli import main"] * bool(calls) + calls + blocks(page, "python")
    (tmp_path / "page.py").write_text("\n".join(program), "utf-8")
    python("page.py", folder=tmp_path)


@pytest.mark.parametrize("category", ["RuntimeWarning", "DeprecationWarning"])
def test_an_example_that_warns_fails(category, tmp_path):
    with pytest.raises(AssertionError, match=f"{category}: beware"):
        python("-c", f"import warnings; warnings.warn('beware', {category})", folder=tmp_path)


@pytest.mark.example
def test_the_first_command_gives_the_known_regret(tmp_path):
    table = python("-m", "jaxbandit", *commands(PAGES[0])[0], folder=tmp_path)
    regret, rest = re.search(r"kl-ucb\s+([\d.]+)(.*)", table, re.I).groups()
    assert "fused" in rest
    assert float(regret) == pytest.approx(112, abs=4 * 0.6)  # the standard error is 0.6


@each_page
def test_links_lead_to_files_and_headings(page):
    text = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.M | re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
