"""Waits for a server's runs in the triggerer."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Any

from airflow.triggers.base import BaseTrigger, TriggerEvent

from bqferry_airflow.hook import BqferryHook
from bqferry_airflow.load import BqferryError, Load


class BqferryTrigger(BaseTrigger):
    """Completes a Load. It may be started any number of times, since each asks for the same runs."""

    def __init__(self, conn_id: str, load: dict[str, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.conn_id = conn_id
        self.load = load

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return "bqferry_airflow.trigger.BqferryTrigger", {"conn_id": self.conn_id, "load": self.load}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        load = Load(**self.load)
        try:
            hook = BqferryHook(self.conn_id, await BqferryHook.aget_connection(self.conn_id))
            result = await load.complete(hook)
        except BqferryError as error:  # raised from here, it would reach the task only as "Trigger failure"
            result = {"pipeline": load.pipeline, "outcome": "failed", "message": str(error)}
        yield TriggerEvent(result)
