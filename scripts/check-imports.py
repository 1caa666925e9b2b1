#!/usr/bin/env python3
"""Fails if source files of one crate import each other in a circle, and prints each circle.

A name that a module re-exports counts as an import of the file that defines it. A module may use
what its ancestors define, since that is how one type's methods are spread over several files.
"""

import re
import subprocess
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

Name = tuple[str, ...]

NOT_CODE = re.compile(r"""//[^\n]*|r(#+)".*?"\1|"(?:\\.|[^"\\])*"|'\\?"'""", re.DOTALL)
USE = re.compile(r"\buse\s+([^;]+);")
INLINE = re.compile(r"\b(?:crate|super|self)(?:::\w+)+")
INNER_MODULE = re.compile(r"^mod \w+ \{$.*?^\}$", re.DOTALL | re.MULTILINE)


def expand(tree: str) -> Iterator[tuple[Name, str]]:
    """Gives each path in a `use` tree, and the name that it binds."""
    prefixes: list[Name] = [()]
    path: Name = ()
    alias = None
    tokens = iter([*re.findall(r"\w+|[{},*]", tree), ","])
    for token in tokens:
        if token == "{":
            prefixes.append(prefixes[-1] + path)
            path = ()
        elif token in ",}":
            if path:
                whole = prefixes[-1] + (() if path == ("self",) else path)
                yield whole, alias or whole[-1]
            path, alias = (), None
            if token == "}":
                prefixes.pop()
        elif token == "as":
            alias = next(tokens)
        else:
            path += (token,)


class Crate:
    def __init__(self, source: Path) -> None:
        self.files: dict[Name, Path] = {}
        self.bound: dict[Name, dict[str, Name]] = {}
        self.paths: dict[Name, list[Name]] = {}
        for file in sorted(source.rglob("*.rs")):
            parts = file.relative_to(source).with_suffix("").parts
            is_root = parts[-1] == "mod" or parts in [("lib",), ("main",)]
            module = parts[:-1] if is_root else parts
            code = INNER_MODULE.sub("", NOT_CODE.sub("", file.read_text()))
            uses = [use for tree in USE.findall(code) for use in expand(tree)]
            inline = [tuple(path.split("::")) for path in INLINE.findall(USE.sub("", code))]
            self.files[module] = file
            self.bound[module] = {name: path for path, name in uses if name != "*"}
            self.paths[module] = [path for path, _ in uses] + inline

    def home(self, module: Name, path: Name) -> Name:
        """The module that defines what `path` names there, or where the path leaves the crate."""
        for index, segment in enumerate(path):
            if segment == "crate":
                module = ()
            elif segment == "super":
                module = module[:-1]
            elif (*module, segment) in self.files:
                module = (*module, segment)
            elif segment != "self":
                source = self.bound[module].get(segment) if index > 0 else None
                return self.home(module, source + path[index + 1 :]) if source else module
        return module

    def circles(self) -> Iterator[list[Path]]:
        imports = {
            module: sorted(
                home
                for home in {self.home(module, path) for path in paths}
                if home != module[: len(home)]
            )
            for module, paths in self.paths.items()
        }
        while True:
            try:
                TopologicalSorter(imports).prepare()
                return
            except CycleError as error:
                circle: list[Name] = error.args[1][::-1]
                yield [self.files[module] for module in circle]
                imports[circle[0]].remove(circle[1])


def main() -> int:
    root = Path(__file__).resolve().parent.parent
    listed = subprocess.check_output(["git", "ls-files", "*Cargo.toml"], cwd=root, text=True)
    status = 0
    for manifest in listed.splitlines():
        for circle in Crate((root / manifest).with_name("src")).circles():
            print(" -> ".join(str(file.relative_to(root)) for file in circle), file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
