"""What `airflow providers list` shows."""

from __future__ import annotations

from typing import Any

from sla_triggers import __version__

DEFAULT_CALLBACK_TIMEOUT = 30.0
DEFAULT_RETRY_FOR = "15m"


def get_provider_info() -> dict[str, Any]:
    integration = "SLA Triggers"
    return {
        "package-name": "airflow-provider-sla-triggers",
        "name": integration,
        "description": "Alerts for late runs and tasks, from a deferrable watcher.",
        "versions": [__version__],
        "operators": [{"integration-name": integration, "python-modules": ["sla_triggers.operators"]}],
        "triggers": [{"integration-name": integration, "python-modules": ["sla_triggers.triggers"]}],
        "config": {
            "sla_triggers": {
                "description": "Optional settings for SLA watchers.",
                "options": {
                    "callback_timeout": {
                        "description": "Seconds that one attempt at one SLA callback may take.",
                        "version_added": "0.1.0",
                        "type": "float",
                        "example": None,
                        "default": str(DEFAULT_CALLBACK_TIMEOUT),
                    },
                    "retry_for": {
                        "description": "How long a finished run waits for a failing callback: a duration, or seconds.",
                        "version_added": "0.2.0",
                        "type": "string",
                        "example": "1h",
                        "default": DEFAULT_RETRY_FOR,
                    },
                    "error_text": {
                        "description": "Put the first line of a failed task's error in messages. It can hold data.",
                        "version_added": "0.4.0",
                        "type": "boolean",
                        "example": None,
                        "default": "False",
                    },
                },
            }
        },
    }
