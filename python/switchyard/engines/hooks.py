"""Replaces functions of an engine, once it is sure that the installed release has all of them.

The check reads the engine's source, and each function is replaced when its module is imported. So a
plugin neither imports GPU code into a process that has no use for it, nor changes the order of the
engine's imports.
"""

import ast
import dataclasses
import functools
import importlib.abc
import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class UnsupportedEngine(SystemExit):
    """Engines log and ignore an Exception from a plugin, and would carry on without Switchyard."""


@dataclasses.dataclass(frozen=True)
class _Hook:
    module: str
    name: str  # "function" or "Class.method"
    parameters: str
    replacement: Callable[..., Any]

    def apply(self, module: ModuleType) -> None:
        *classes, name = self.name.split(".")
        owner = functools.reduce(getattr, classes, module)
        found = vars(owner)[name]
        original, replacement = getattr(found, "__func__", found), self.replacement

        def hooked(*arguments: Any, **named: Any) -> Any:
            return replacement(original, *arguments, **named)

        hooked.__wrapped__ = original  # type: ignore[attr-defined]
        if classes:
            setattr(owner, name, hooked if found is original else type(found)(hooked))
            return
        # Modules that are already loaded may have imported it by name.
        for each in list(sys.modules.values()):
            if isinstance(each, ModuleType) and vars(each).get(name) is original:
                setattr(each, name, hooked)


class _AfterImport(importlib.abc.MetaPathFinder):
    def __init__(self, hooks: list[_Hook]) -> None:
        self._hooks, self._modules = hooks, {hook.module for hook in hooks}

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in later)), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_hook(module: ModuleType) -> None:
                execute(module)
                for hook in self._hooks:
                    if hook.module == name:
                        hook.apply(module)

            spec.loader.exec_module = execute_and_hook  # type: ignore[method-assign]
        return spec


def _source(module: str) -> str:
    """Found without importing anything. It is empty if there is no such module."""
    package, *rest = module.split(".")
    spec = importlib.util.find_spec(package)
    for folder in (spec.submodule_search_locations or ()) if spec else ():
        path = Path(folder, *rest).with_suffix(".py")
        if path.exists():
            return path.read_text(encoding="utf-8")
    return ""


def _parameters(tree: ast.AST, name: str) -> str | None:
    for part in name.split("."):
        found = [each for each in getattr(tree, "body", ()) if getattr(each, "name", "") == part]
        if not found:
            return None
        tree = found[-1]
    if not isinstance(tree, ast.FunctionDef):
        return None
    return " ".join(each.arg for each in (*tree.args.args, *tree.args.kwonlyargs))


class Hooks:
    """What one plugin changes. `tested` has the release of each package, the engine first."""

    def __init__(self, tested: dict[str, str]) -> None:
        self._tested = tested
        self._hooks: list[_Hook] = []
        self._variables: list[tuple[str, str, str]] = []
        self._installed = False

    def around(self, target: str, parameters: str) -> Callable[[Function], Function]:
        """Call the decorated function in the place of `target`, which is "module:function" or
        "module:Class.method" and must have these parameters. It gets the original first."""

        def add(replacement: Function) -> Function:
            module, name = target.split(":")
            self._hooks.append(_Hook(module, name, parameters, replacement))
            return replacement

        return add

    def constant(self, target: str, parameters: str, result: object) -> None:
        """Have `target` do nothing but return `result`."""
        self.around(target, parameters)(lambda *_, **__: result)

    def variable(self, module: str, name: str, value: str) -> None:
        """Set an environment variable, which `module` must mention."""
        self._variables.append((module, name, value))

    def _differences(self) -> list[str]:
        parse = functools.cache(lambda module: ast.parse(_source(module)))
        found = [f"{by} does not read {n}" for by, n, _ in self._variables if n not in _source(by)]
        for hook in self._hooks:
            parameters = _parameters(parse(hook.module), hook.name)
            if parameters is None:
                found.append(f"{hook.module} has no {hook.name}")
            elif parameters != hook.parameters:
                found.append(
                    f"{hook.module}:{hook.name} takes ({parameters}), not ({hook.parameters})"
                )
        return found

    def install(self) -> None:
        if self._installed:
            return
        if differences := self._differences():
            engine = next(iter(self._tested))
            tested = " and ".join(f"{name} {release}" for name, release in self._tested.items())
            raise UnsupportedEngine(
                f"switchyard: the plugin does not fit {engine} {importlib.metadata.version(engine)}"
                f": {'; '.join(differences)}. It is tested with {tested}. Install that, or run "
                "without the plugins: `switchyard run --no-plugins`, or SW_PLUGINS=0"
            )
        self._installed = True
        os.environ.update({name: value for _, name, value in self._variables})
        for hook in self._hooks:
            if hook.module in sys.modules:
                hook.apply(sys.modules[hook.module])
        sys.meta_path.insert(0, _AfterImport(self._hooks))
