"""aco's plugin for vLLM. vLLM calls `register` in each of its processes, if aco is installed."""

import os
import sys
from contextlib import suppress

from aco.errors import warn

# vLLM runs this module in a short-lived child, to inspect a model's class.
_INSPECTOR = "vllm.model_executor.models.registry"


def register() -> None:
    """Record this process of vLLM if ACO_VLLM asks for it. Never raises."""
    try:
        if not _is_asked_for():
            _leave_front_end_choice_alone()
        elif _INSPECTOR not in sys.orig_argv:
            from aco.integrations.vllm.install import install

            install()
    except Exception as error:
        warn(f"vLLM is not recorded: {error}")


def _is_asked_for() -> bool:
    if "ACO_VLLM" not in os.environ:
        return False
    from aco._native import disabled
    from aco.config.setting_values import values_or_defaults

    return bool(values_or_defaults()["vllm"]) and not disabled()


def _leave_front_end_choice_alone() -> None:
    """Let VLLM_USE_RUST_FRONTEND=auto choose as it would without aco.

    vLLM 0.36 chooses its Python front end if any plugin is installed that is not on this list.
    """
    if getattr(sys.modules.get("vllm.envs"), "VLLM_USE_RUST_FRONTEND", False) is None:
        from importlib import import_module

        with suppress(ImportError, AttributeError):
            choice = vars(import_module("vllm.entrypoints.launchers.frontend_selection"))
            if "_FRONTEND_NEUTRAL_GENERAL_PLUGINS" in choice:
                choice["_FRONTEND_NEUTRAL_GENERAL_PLUGINS"] |= {("aco-observatory", "aco")}
