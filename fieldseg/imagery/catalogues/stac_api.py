"""Requests to a STAC API and to the Planetary Computer's token service."""

import datetime
import threading
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlsplit

import pystac_client
import requests
import shapely
from pystac_client.exceptions import APIError
from pystac_client.stac_api_io import StacApiIO

from fieldseg.core.redaction import redact_loggers
from fieldseg.errors import InputError, Option, OptionError, ReadError
from fieldseg.imagery.catalogues.concurrency import MAX_CONNECTION_COUNT
from fieldseg.imagery.catalogues.stac_assets import PARSE_ERRORS
from fieldseg.options.definition import suggest_name
from fieldseg.storage.http import create_retry_policy, redact_url

TIMEOUT_S = 60
_RETRY_COUNT, _TRANSFER_RETRY_COUNT = 6, 2
_PAGE_SIZE = 100
_MIN_TOKEN_LIFETIME = datetime.timedelta(minutes=5)

# These log signed URLs.
redact_loggers("rasterio._base", "rasterio._env", "rasterio._err", "rasterio._io")
redact_loggers("urllib3.connectionpool", "urllib3.util.retry", "pystac_client.stac_api_io")


class RetryingStacIO(StacApiIO):
    """Applies the package's retry policy to searches too, and raises `ReadError` without the URL's query."""

    def __init__(self) -> None:
        super().__init__(timeout=TIMEOUT_S)
        policy = create_retry_policy().new(total=_RETRY_COUNT, allowed_methods=None)
        for scheme in ("http://", "https://"):
            self.session.mount(scheme, requests.adapters.HTTPAdapter(1, MAX_CONNECTION_COUNT, policy))

    def request(self, href: str, *arguments: Any, **keywords: Any) -> str:
        for attempt in range(_TRANSFER_RETRY_COUNT + 1):
            try:
                return super().request(href, *arguments, **keywords)
            except APIError as error:
                status_code = getattr(error, "status_code", None)
                cause = f"HTTP {status_code}" if status_code else type(error.__context__).__name__
                # The retry policy ends with the response's headers, so it does not cover a truncated body.
                if not isinstance(error.__context__, requests.exceptions.ChunkedEncodingError):
                    break
                time.sleep(0.2 * attempt)
        raise ReadError(f"{redact_url(href)} could not be fetched: {cause}.")


class TokenSigner:
    """Appends a shared access signature to URLs, and renews it before it expires."""

    def __init__(self, api_url: str, collection: str, stac_io: RetryingStacIO) -> None:
        self._token_url = f"{api_url.removesuffix('/stac/v1')}/sas/v1/token/{quote(collection, safe='')}"
        self._stac_io, self._lock = stac_io, threading.Lock()
        self._token = ""
        self._expiry = datetime.datetime.now(datetime.UTC)

    def sign_url(self, url: str, rejected_url: str = "") -> str:
        """``rejected_url`` is an earlier result that the server rejected. Its token is not used again."""
        if urlsplit(url).query:
            return url
        with self._lock:
            is_expiring = self._expiry - datetime.datetime.now(datetime.UTC) < _MIN_TOKEN_LIFETIME
            if is_expiring or urlsplit(rejected_url).query == self._token:
                response = self._stac_io.read_json(self._token_url)
                self._token, self._expiry = response["token"], datetime.datetime.fromisoformat(response["msft:expiry"])
            return f"{url}?{self._token}"


def search_features(
    stac_io: RetryingStacIO, api_url: str, collection: str | None, outline: shapely.Geometry, interval: str
) -> Iterator[dict[str, Any]]:
    """Yield the items of every page of an item search."""
    try:
        client = pystac_client.Client.open(api_url, stac_io=stac_io, timeout=TIMEOUT_S)
        if not client.conforms_to("ITEM_SEARCH"):
            raise ValueError("it has no item search")
        is_empty = True
        if collection:
            methods = {link.extra_fields.get("method", "GET") for link in client.get_links("search")}
            # A polygon can exceed the length limit of a URL.
            request = {"method": "GET", "bbox": outline.bounds} if methods == {"GET"} else {"intersects": outline}
            search = client.search(collections=[collection], datetime=interval, limit=_PAGE_SIZE, **request)
            for feature in search.items_as_dicts():
                is_empty = False
                yield feature
        names = (
            [entry.id for entry in client.get_collections()] if is_empty and client.conforms_to("COLLECTIONS") else []
        )
    except (*PARSE_ERRORS, pystac_client.errors.ClientTypeError) as error:
        raise InputError(t"{Option('source')} {api_url} is not the root of a STAC API: {error}") from error
    if not collection:
        raise OptionError(t"{api_url} requires {Option('collection')}. It has: {', '.join(names[:50]) or 'unknown'}.")
    if names and collection not in names:
        raise OptionError(f"{api_url} has no collection {collection}.{suggest_name(collection, names)}")
