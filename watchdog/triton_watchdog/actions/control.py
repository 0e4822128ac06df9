"""The calls that change Triton. No other module makes any."""

import json
from contextlib import closing
from typing import Any

import gevent
from tritonclient.utils import InferenceServerException

from triton_watchdog.config.daemon import Settings
from triton_watchdog.config.fields import header_values
from triton_watchdog.samplers.triton_client import connect, without_secrets

MAX_MESSAGE = 400


class ControlError(Exception):
    def __init__(self, problem: str, *, answered: bool) -> None:
        super().__init__(problem)
        self.answered = answered  # if not, Triton may still be working on the call


class Control:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.is_refused = False  # Triton has said that its model control is not explicit

    def config(self, model: str) -> dict[str, Any]:
        return dict(self._call(self._settings.triton_timeout, "get_model_config", model))

    def load(self, model: str, config: dict[str, Any]) -> None:
        self._call(self._settings.action_timeout, "load_model", model, config=json.dumps(config))

    def unload(self, model: str) -> None:
        self._call(self._settings.action_timeout, "unload_model", model)

    def _call(self, timeout: float, method: str, model: str, **options: str) -> Any:
        """A client of its own each time: a load blocks for long, and a client cannot change threads."""
        headers = header_values(self._settings.triton_header)
        try:
            with gevent.Timeout(timeout, TimeoutError), closing(connect(self._settings, timeout)) as client:
                return getattr(client, method)(model, headers=headers, **options)
        except InferenceServerException as error:
            message = " ".join(without_secrets(str(error.message()), self._settings).split())
            self.is_refused = "explicit model load / unload is not allowed" in message
            raise ControlError(
                f"Triton answered {error.status()}: {message[:MAX_MESSAGE]}", answered=True
            ) from None
        except TimeoutError:
            raise ControlError(f"Triton did not answer within {timeout:g} s", answered=False) from None
        except Exception as error:
            raise ControlError(
                f"the call to Triton broke off ({type(error).__name__})", answered=False
            ) from None
