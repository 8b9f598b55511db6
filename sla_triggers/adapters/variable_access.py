"""
Reads and writes Variables in Airflow's database. Every read is fresh, and every failure raises.

Airflow's own ``Variable`` promises neither. With ``[secrets] use_cache``, its ``get`` can be 15 minutes old. It takes a
failed read for a missing Variable. On 3.0 to 3.2, its ``set`` and ``delete`` only log a failure.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

from sla_triggers.adapters.supervisor import supervisor_comms
from sla_triggers.adapters.version import VERSION

_KEY_THAT_IS_NEVER_SET = "sla_triggers.never_set"


class DatabaseVariables:
    """For every process of Airflow 2, and for the CLI and the API server. Every method blocks."""

    def get(self, key: str, default: str | None) -> str | None:
        text: str | None = import_module("airflow.secrets.metastore").MetastoreBackend().get_variable(key)
        return default if text is None else text

    def set(self, key: str, value: str, description: str) -> None:
        import_module("airflow.models.variable").Variable.set(key, value, description)

    def delete(self, key: str) -> None:
        import_module("airflow.models.variable").Variable.delete(key)


class SupervisorVariables:
    """For the tasks, triggers and DAG callbacks of Airflow 3. Every method blocks."""

    def get(self, key: str, default: str | None) -> str | None:
        text = self._read(key)
        if text is None:
            # The API server also answers "not found" while its database is away. A delete fails then, and every
            # supervisor passes a delete on. The outage may have ended meanwhile, so the read is repeated.
            self.delete(_KEY_THAT_IS_NEVER_SET)
            text = self._read(key)
        return default if text is None else text

    def set(self, key: str, value: str, description: str) -> None:
        _send("PutVariable", key=key, value=value, description=description)

    def delete(self, key: str) -> None:
        _send("DeleteVariable", key=key)

    def _read(self, key: str) -> str | None:
        from airflow.sdk.exceptions import AirflowRuntimeError, ErrorType

        # The DAG processor has an API server of its own, which answers from the cache that it shares with callbacks.
        cache = import_module("airflow.sdk" if VERSION >= (3, 1) else "airflow.secrets.cache").SecretCache
        cache.invalidate_variable(key)
        try:
            text: str | None = _send("GetVariable", key=key).value
        except AirflowRuntimeError as error:
            if error.error.error != ErrorType.VARIABLE_NOT_FOUND:
                raise
            return None
        return text


def _send(message_name: str, **fields: str) -> Any:
    """A supervisor raises some errors and returns others. This raises both."""
    from airflow.sdk.exceptions import AirflowRuntimeError
    from airflow.sdk.execution_time import comms

    reply = supervisor_comms().send(getattr(comms, message_name)(**fields))
    if isinstance(reply, comms.ErrorResponse):
        raise AirflowRuntimeError(reply)
    return reply
