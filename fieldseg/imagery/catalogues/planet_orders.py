"""Submit Planet orders at most once, wait for them, and download them.

An order's name is a hash of its request. Both the local records and the account's list of orders are consulted,
so neither a lost response nor a deleted directory causes a second order.
"""

import dataclasses
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import httpx
import shapely
from planet import order_request
from planet.exceptions import MissingResource

from fieldseg.core.diagnostics import emit_warning
from fieldseg.core.redaction import redact_text
from fieldseg.errors import SkippedInputWarning
from fieldseg.imagery.catalogues import planet_api
from fieldseg.imagery.catalogues.order_records import (
    FAILED_STATES,
    SUBMISSION_TIMEOUT,
    OrderRecord,
    OrderRecords,
    format_current_time,
)
from fieldseg.imagery.catalogues.planet_api import SDK_ERRORS, PlanetClient
from fieldseg.imagery.catalogues.planet_download import download_order, read_complete_manifest
from fieldseg.imagery.catalogues.quota import OrderError, announce_order
from fieldseg.storage.checkpoints import compute_fingerprint

ITEM_TYPE = "PSScene"
MAX_ORDER_ITEM_COUNT = 500
_NAME_PREFIX = "fieldseg-"
_WAIT_TIMEOUT_S = 6 * 3600
_MAX_POLL_INTERVAL_S = 30


class PlanetOrders:
    def __init__(self, client: PlanetClient, directory: Path) -> None:
        self._client, self._directory, self.records = client, directory, OrderRecords(directory)

    def list_records(self) -> list[OrderRecord]:
        """Return the local records, completed from the account's orders, oldest first. Nothing is written."""
        records = self.records.read_records()
        for order in self._client.orders.list_orders(name__contains=_NAME_PREFIX, limit=0):
            if record := records.get(order["name"]):
                if record.id is None:
                    records[record.name] = dataclasses.replace(record, id=order["id"], state=order["state"])
            elif record := _parse_order(order):
                records[record.name] = record
        accepted = (record for record in records.values() if not record.is_abandoned)
        return sorted(accepted, key=lambda record: record.age, reverse=True)

    def submit_order(
        self, item_ids: Sequence[str], bundle: str, clip: shapely.Geometry, quota_km2: float, previous_names: list[str]
    ) -> OrderRecord:
        """``previous_names`` are the failed or expired orders of these items, which this one must differ from."""
        name = _NAME_PREFIX + compute_fingerprint([item_ids, bundle, clip.wkt, sorted(previous_names)])[:20]
        request = order_request.build_request(
            name,
            [order_request.product(list(item_ids), bundle, ITEM_TYPE)],
            order_type="partial",
            tools=[order_request.clip_tool(clip.__geo_interface__), order_request.harmonize_tool("Sentinel-2")],
        )
        record = OrderRecord(
            name=name,
            created=format_current_time(),
            bundle=bundle,
            item_ids=list(item_ids),
            clip_wkt=clip.wkt,
            quota_km2=quota_km2,
        )
        self.records.write_record(record)
        try:
            order = self._client.orders.create_order(request)
        except SDK_ERRORS as error:
            response = planet_api.get_response(error)
            is_unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            if is_unsent or (response is not None and response.is_client_error):
                self.records.delete_record(record)
                raise OrderError(f"Planet did not accept the order: {planet_api.describe_error(error)}") from None
            return record
        return self.records.write_record(dataclasses.replace(record, id=order["id"], state=order["state"]))

    def receive_order(self, record: OrderRecord) -> dict[str, list[Path]]:
        """Wait for an order and download it, unless that is done. Return its rasters by item id."""
        record = record if record.id else self._find_submitted_order(record)
        order_directory = self._directory / str(uuid.UUID(record.id))
        if (entries := read_complete_manifest(order_directory)) is None:
            try:
                order = self._wait_for_order(record)
            except MissingResource:
                order = {"state": "expired", "_links": {}}
            record = self._record_outcome(record, order)
            entries = download_order(self._client, order, order_directory)
        paths: dict[str, list[Path]] = {}
        for path in (order_directory / entry.path for entry in entries if entry.path.endswith(".tif")):
            for item_id in record.item_ids:
                if path.name.startswith(f"{item_id}_"):
                    paths.setdefault(item_id, []).append(path)
        undelivered_ids = [item_id for item_id in record.item_ids if item_id not in paths]
        if undelivered_ids != record.undelivered_ids:
            self.records.write_record(dataclasses.replace(record, undelivered_ids=undelivered_ids))
            emit_warning(
                SkippedInputWarning(
                    f"The Planet order {record.id} is partial: it lacks {', '.join(undelivered_ids)}. "
                    "The same command selects replacements."
                )
            )
        return paths

    def _find_submitted_order(self, record: OrderRecord) -> OrderRecord:
        for delay_s in planet_api.RETRY_DELAYS_S[:4]:
            for order in self._client.orders.list_orders(name=record.name):
                return self.records.write_record(dataclasses.replace(record, id=order["id"], state=order["state"]))
            time.sleep(delay_s)
        raise OrderError(
            f"Planet did not confirm the order {record.name}, and does not list it yet. Run the same command again "
            f"in {SUBMISSION_TIMEOUT.seconds // 60} minutes: it resubmits the order only if it is still unlisted."
        )

    def _wait_for_order(self, record: OrderRecord) -> dict[str, Any]:
        deadline, interval_s = time.monotonic() + _WAIT_TIMEOUT_S, planet_api.RETRY_DELAYS_S[0]
        is_announced = False
        while (order := self._client.orders.get_order(str(record.id)))["state"] in ("queued", "running"):
            if time.monotonic() > deadline:
                raise OrderError(f"The Planet order {record.id} is still {order['state']}. The same command resumes.")
            if not is_announced:
                announce_order(f"Waiting for the order {record.id}. If interrupted, the same command resumes.")
            time.sleep(interval_s)
            interval_s, is_announced = min(interval_s * 2, _MAX_POLL_INTERVAL_S), True
        return order

    def _record_outcome(self, record: OrderRecord, order: dict[str, Any]) -> OrderRecord:
        """Store the final state, and raise `OrderError` if there is nothing to download."""
        if order["state"] in FAILED_STATES:
            self.records.write_record(dataclasses.replace(record, state=order["state"]))
            details = [order.get("last_message"), *(order.get("error_hints") or [])]
            raise OrderError(
                f"The Planet order {record.id} has the state {order['state']}: "
                f"{redact_text(' '.join(str(detail) for detail in details if detail))} "
                "The same command requests approval for a new order."
            )
        if not any(order["_links"].get("results") or []):
            self.records.write_record(dataclasses.replace(record, state="expired"))
            raise OrderError(
                f"The Planet order {record.id} has expired, and {self._directory} lacks its files. "
                "The same command requests approval to order its items again."
            )
        return self.records.write_record(dataclasses.replace(record, state=order["state"]))


def _parse_order(order: dict[str, Any]) -> OrderRecord | None:
    """Return the record of an order that another directory or machine submitted."""
    clips = [tool["clip"]["aoi"] for tool in order.get("tools") or [] if "clip" in tool]
    if not clips or "coordinates" not in clips[0] or len(order.get("products") or []) != 1:
        return None
    return OrderRecord(
        name=order["name"],
        created=order["created_on"],
        bundle=order["products"][0]["product_bundle"],
        item_ids=order["products"][0]["item_ids"],
        clip_wkt=shapely.geometry.shape(clips[0]).wkt,
        id=order["id"],
        state=order["state"],
    )
