"""Copy the project as Python 3.12 source, for GPU machines that have only that: ``backport.py SOURCE TARGET``.

Lazy imports become eager and tolerate failure, and t-strings become f-strings. This script itself runs on Python 3.12.
"""

import re
import shutil
import sys
from pathlib import Path

_COPIED_NAMES = ("fieldseg", "ma3", "benchmarks", "tests", "data")
_LAZY_IMPORT = re.compile(r"^lazy ((?:from \S+ )?import (?:\([^)]*\)|.*))$", re.MULTILINE)
_UNPARENTHESIZED_EXCEPT = re.compile(r"^(\s*except\*? )([\w.]+(?:, [\w.]+)+):", re.MULTILINE)
_TEMPLATE_PREFIX = re.compile(r"(?<=[\s(\[=])t(?=\")")
_STRICT_MAP = re.compile(r"(\bmap\(.*), strict=(?:True|False)\)")
_MODULE_DOCSTRING = re.compile(r'\A(?:#.*\n|\n)*(?:r?"""[\s\S]*?"""\n)?')


def backport_source(source: str) -> str:
    source = source.replace("lazy from string.templatelib import Template", 'Template = type("Template", (), {})')
    source = _TEMPLATE_PREFIX.sub("f", source)
    source = _STRICT_MAP.sub(r"\1)", source)
    source = _LAZY_IMPORT.sub(r"try:\n    \1\nexcept Exception:\n    pass", source)
    source = _UNPARENTHESIZED_EXCEPT.sub(r"\1(\2):", source)
    return _MODULE_DOCSTRING.sub(r"\g<0>from __future__ import annotations\n", source, count=1)


def backport_tree(source_directory: Path, target_directory: Path) -> None:
    for name in _COPIED_NAMES:
        ignore = shutil.ignore_patterns("__pycache__", Path(__file__).name)
        shutil.copytree(source_directory / name, target_directory / name, ignore=ignore, dirs_exist_ok=True)
        for path in (target_directory / name).rglob("*.py"):
            path.write_text(backport_source(path.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    backport_tree(*map(Path, sys.argv[1:]))
