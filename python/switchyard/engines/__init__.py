"""The plugins for vLLM and SGLang, which each engine finds by an entry point.

An engine loads every installed plugin, so these do nothing unless SW_PLUGINS is 1.
"""

import importlib
import os


def _load(engine: str) -> None:
    # vLLM logs and ignores what an entry point's import raises, so the imports wait for its call.
    if not os.environ.get("SW_PLUGINS"):
        return
    try:
        from switchyard import capi

        if capi.setting("SW_PLUGINS") == "1":
            importlib.import_module(f"{__name__}.{engine}_plugin").hooks.install()
    except Exception as error:  # SGLang would log it, and carry on without Switchyard.
        raise SystemExit(f"switchyard: cannot load the plugin for {engine}: {error}") from error


def load_vllm() -> None:
    _load("vllm")


def load_sglang() -> None:
    _load("sglang")
