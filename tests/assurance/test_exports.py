"""An evaluation as Markdown, LaTeX, a picture and a file that opens again."""

import json
import re
import shutil
import subprocess

import pandas as pd
import pytest
from markdown_it import MarkdownIt

import safeimitate as si
from experiments._ledge import Blind, Ledge, walk
from safeimitate.assurance.evaluation._tables import latex_text

ODD = ["[a](b) \\input{c} 5% & #_d_ ^~", "*e* | <b> `f` $g$ &amp; α--\"h'"]


@pytest.fixture(scope="module")
def result(monitor):
    options = {"calibrations": 2, "calibration_episodes": 30, "on_alarm": {"halt": si.Halt()}, "seed": 0}
    monitors = dict(zip(ODD, (monitor, monitor.at_level(0.3)), strict=True))
    return si.evaluate(Ledge, walk, {"$\\x$\nline": Blind, "none": lambda env: env}, monitors, 10, **options)


def test_markdown_shows_names_as_they_are(result):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(result.to_markdown())
    inline = [token.children for token in tokens if token.type == "inline"]
    assert sum(token.type == "table_open" for token in tokens) == 3
    assert {part.type for parts in inline for part in parts} == {"text"}
    cells, line = ["".join(part.content for part in parts) for parts in inline], result.overall.iloc[0]
    assert {*ODD, "Worst", "p (Holm)", "Failure rate"} <= set(cells)
    assert f"{line.caught:.2f} [{line.caught_low:.2f}, {line.caught_high:.2f}]" in cells
    narrow = result.to_markdown(result.sweep([0.1, 0.2]), measures=["caught"])
    assert re.match(r"\| Monitor +\| α +\| +Caught \| Worst \|\n", narrow) and "2 calibrations" in narrow


def test_latex_is_well_formed(result):
    assert latex_text("a_b\\{%\n[π") == r"a\_b\textbackslash{}\{\% {[}\ensuremath{\pi}"
    text = result.to_latex(result.overall, result.compare(), pd.concat([result.table] * 6))
    assert text.isascii() and "\\input" not in text and text.count("Continued") == 2
    bare = re.sub(r"\\[{}$&%#_]", "", text.partition("\n")[2]).replace("{%\n", "{")
    assert not set("%#_^~") & set(bare) and re.findall(r"\\begin(.*?})", bare) == ["{table}", "{tabular}"] * 7
    assert bare.count("{") == bare.count("}") and bare.count("\\end{tabular}}\n\\end{table}") == 7
    for sides, body in re.findall(r"\\begin{tabular}{(\w+)}(.*?)\\end{tabular}", bare, re.DOTALL):
        for row in body.split("\\\\")[:-1]:
            assert row.count("&") == len(sides) - 1 and not any(own.count("$") % 2 for own in row.split("&"))


def test_latex_compiles(result, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    result.save(tmp_path / "tables.tex", tables=[result.table, result.compare(), result.sweep()])
    paper = (
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\input{tables}\end{document}"
    )
    (tmp_path / "paper.tex").write_text(paper)
    command = ["pdflatex", "-draftmode", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout


def test_the_plot_shows_the_table(result, tmp_path):
    figure = result.plot(tmp_path / "plot.png", dpi=40)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    monitors, curves, actions = (part.axes for part in figure.subfigs)
    assert monitors[0].collections[1].get_offsets()[:, 0].tolist() == result.overall.caught[:2].tolist()
    assert actions[0].collections[1].get_offsets()[:, 0].tolist() == result.overall.failure_rate[2:].tolist()
    assert [label.get_text() for label in monitors[0].get_yticklabels()] == ODD
    assert (
        curves[0].lines[0].get_ydata().tolist() == result.sweep().query("monitor == @ODD[0]").caught.tolist()
    )
    assert curves[2].lines[0].get_ydata()[25] == pytest.approx(result.overall.caught[0])
    assert [text.get_text() for text in curves[2].get_legend().texts] == [*ODD, "95 % interval of the first"]
    for options, message in ({"measure": "delay"}, "measures to plot"), ({"path": "plot.txt"}, "saved as"):
        with pytest.raises(ValueError, match=message):
            result.plot(**options)


def test_with_no_faults_the_policys_own_failures_are_shown(monitor):
    found = si.evaluate(Ledge, walk, None, monitor, 20, seed=0, lead=0)
    assert found.plot().axes[0].get_title("left") == "Warned" and "| nominal " in found.to_markdown()


def test_a_saved_evaluation_opens_with_its_levels(result, tmp_path):
    result.save(path := tmp_path / "saved.json", rows=True)
    again = si.Evaluation.load(path)
    assert repr(again) == repr(result) and again.seed == 0
    pd.testing.assert_frame_equal(again.sweep(), result.sweep())
    contents = json.loads(path.read_text())
    path.write_text(json.dumps({key: own for key, own in contents.items() if key != "p_values"}))
    assert repr(si.Evaluation.load(path)) == repr(result)
    for change, message in (
        ({"rows": None}, "rows=True"),
        ({"rows": contents["rows"][:3]}, "do not match"),
        ({"rows": [{}]}, "Cannot read"),
        ({"version": 2}, "newer format"),
        ({"kind": "other"}, "not an evaluation"),
    ):
        path.write_text(json.dumps(contents | change))
        with pytest.raises(ValueError, match=message):
            si.Evaluation.load(path)
