"""MkDocs hooks for the pages that have no file in docs/: the README, the changelog and the API reference."""

import itertools
import logging
import re
from pathlib import Path
from typing import Any

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
COPIES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md", "LICENSE": "licence.md"}
# The API's pages, and the packages whose public names each one holds. Any other package gets its own.
TOPICS = {
    "The monitor": ["monitor"],
    "Episodes": ["episodes"],
    "Logs and reports": ["report"],
    "Wrappers": ["wrappers", "sb3"],
    "Safety actions": ["safety"],
    "Evaluation and DAgger": ["assurance"],
    "Policies and encoders": ["policies", "flow", "models", "spaces"],
    "Signals": ["signals", "statistic", "incongruence"],
    "Baselines": ["baselines"],
    "Conformal prediction": ["conformal"],
    "Anomaly detectors": ["detectors"],
    "Tasks and faults": ["safeimitate_envs"],
}
# A public package exports these only for the other packages.
INTERNAL = {
    "aligned",
    "centre_and_scale",
    "check_count",
    "check_level",
    "fits_single_precision",
    "neighbour_distance",
    "p_value",
}

_log = logging.getLogger("mkdocs.hooks")
_api: dict[str, str] = {}


def public_names() -> dict[str, list[str]]:
    """By package, the shortest path of each public name."""
    loader = griffe.GriffeLoader(search_paths=[ROOT, ROOT / "envs"])
    main, envs = loader.load("safeimitate"), loader.load("safeimitate_envs")
    stub = griffe.visit("safeimitate", ROOT / "safeimitate/__init__.pyi", _read("safeimitate/__init__.pyi"))
    found: dict[str, list[str]] = {}
    for name, target in stub.imports.items():
        found.setdefault(target.split(".")[1], []).append(f"safeimitate.{name}")
    for module in [*(main[name] for name in stub.imports if name in main.modules), envs]:
        own = [
            f"{module.path}.{name}" for name in module.exports or () if name not in {*stub.imports, *INTERNAL}
        ]
        found[module.name] = [path for path in found.get(module.name, []) if path != module.path] + own
    for path in itertools.chain(*found.values()):
        if not loader.modules_collection[path].docstring:
            _log.warning("%s is public, and has no docstring.", path)
    return found


def _read(name: str) -> str:
    return (ROOT / name).read_text(encoding="utf-8")


def on_config(config: MkDocsConfig) -> None:
    names = public_names()
    placed = {package for packages in TOPICS.values() for package in packages}
    topics = TOPICS | {package: [package] for package in names if package not in placed}
    _api.clear()
    index = (
        "# API reference\n\nThe examples write `import safeimitate as si`.\n\n| Page | Names |\n|---|---|\n"
    )
    for title, packages in topics.items():
        paths = [path for package in packages for path in names.get(package, [])]
        paths.sort(key=lambda path: (path.count("."), "Safety" not in path))  # the main ones first
        page = f"{packages[0]}.md"
        entries = (
            f"::: {path}\n    options:\n      heading: {re.sub(r'^safeimitate[.]', 'si.', path)}\n"
            f"      toc_label: {path.rpartition('.')[2]}\n"
            for path in paths
        )
        _api[f"api/{page}"] = "\n".join([f"# {title}\n", *entries])
        links = ", ".join(f"[`{path.rpartition('.')[2]}`][{path}]" for path in paths)
        index += f"| [{title}]({page}) | {links} |\n"
    section = next(entry for entry in config.nav or () if "API" in entry)
    section["API"] = ["api/index.md", *_api]
    _api["api/index.md"] = index


def on_files(files: Files, config: MkDocsConfig) -> None:
    def relink(found: re.Match[str]) -> str:
        return f"]({COPIES.get(found[1], found[1].removeprefix('docs/'))}"

    copies = {page: re.sub(r"\]\(([^)#]+)", relink, _read(name)) for name, page in COPIES.items()}
    for page, text in (copies | _api).items():
        files.append(File.generated(config, page, content=text))


def on_post_page(output: str, page: Page, **_: Any) -> None:
    for address in re.findall(
        r'<(?:script|link|img|iframe)\b[^>]*?(?:src|href)="((?:https?:)?//[^"]+)', output
    ):
        _log.warning("%s loads %s from another host.", page.file.src_uri, address)
