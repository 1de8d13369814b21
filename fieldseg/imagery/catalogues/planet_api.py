"""Planet's SDK with the package's retry policy, errors that a user can act on, and no credentials in logs."""

import asyncio
import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import planet
import planet_auth
from planet.sync.mosaics import MosaicsAPI

from fieldseg.core.redaction import redact_loggers, redact_text
from fieldseg.errors import ReadError
from fieldseg.storage.http import create_retry_policy, open_url

RETRY_DELAYS_S = (0.5, 1, 2, 4, 8, 16)
SDK_ERRORS = (planet.exceptions.PlanetError, httpx.HTTPError, planet_auth.AuthException)
_LOGIN_ADVICE = "Run `planet auth login`, or set PL_API_KEY."

# These log each URL, and a download URL contains a token or the API key.
redact_loggers("planet.http", "planet.models", "httpx", "httpcore.http11")


def get_response(error: BaseException) -> httpx.Response | None:
    """Return the HTTP response that an error of the SDK was raised for."""
    return error.__context__.response if isinstance(error.__context__, httpx.HTTPStatusError) else None


def get_retry_delay(error: BaseException, default_s: float) -> float | None:
    """Return the seconds to wait before a retry, or None if the error is permanent."""
    if (response := get_response(error)) is None:
        return default_s if isinstance(error, httpx.TransportError) else None
    policy = create_retry_policy()
    if not policy.is_retry("GET", response.status_code):
        return None
    return max(policy.parse_retry_after(response.headers.get("Retry-After", "0")), default_s)


def describe_error(error: BaseException) -> str:
    if (response := get_response(error)) is None:
        return redact_text(f"{type(error).__name__} {error}").strip()
    advice = f" {_LOGIN_ADVICE}" if response.status_code == 401 else ""
    return f"HTTP {response.status_code}: {redact_text(' '.join(response.text.split()))[:500]}{advice}"


@contextlib.contextmanager
def translate_planet_errors(action: str) -> Iterator[None]:
    try:
        yield
    except (*SDK_ERRORS, json.JSONDecodeError) as error:
        # The SDK's exceptions contain URLs with their tokens.
        raise ReadError(f"{action} failed: {describe_error(error)}") from None


class _Session(planet.Session):
    """The SDK's own retries ignore Retry-After and most 5xx responses, and can submit an order twice."""

    def __init__(self, auth: planet.Auth) -> None:
        super().__init__(auth)
        self.max_retries = 0

    async def request(self, method: str, url: str, json: Any = None, params: Any = None) -> Any:
        is_order = method == "POST" and url.endswith("/orders/v2")
        for default_s in RETRY_DELAYS_S:
            try:
                return await super().request(method, url, json, params)
            except SDK_ERRORS as error:
                # Only 429 proves that an order was not accepted.
                may_be_accepted = is_order and not isinstance(error, planet.exceptions.TooManyRequests)
                if may_be_accepted or (delay_s := get_retry_delay(error, default_s)) is None:
                    raise
            await asyncio.sleep(delay_s)
        return await super().request(method, url, json, params)


class PlanetClient:
    def __init__(self) -> None:
        self.base_url = (os.environ.get("FIELDSEG_PLANET_URL") or planet.constants.PLANET_BASE_URL).rstrip("/")
        with translate_planet_errors("Logging in to Planet"):
            auth = planet.Auth.from_user_default_session()
            if not auth.is_initialized():
                raise ReadError(f"There are no Planet credentials. {_LOGIN_ADVICE}")
        self._session = _Session(auth)
        sdk = planet.Planet(self._session, self.base_url)
        self.data, self.orders = sdk.data, sdk.orders
        self.mosaics = MosaicsAPI(self._session, f"{self.base_url}/basemaps/v1")
        # The SDK starts its event loop at the first call, which is not thread-safe.
        self._session._init_loop()

    def close(self) -> None:
        self._session._call_sync(self._session.aclose())
        self._session._loop.call_soon_threadsafe(self._session._loop.stop)
        self._session._loop_thread.join()
        self._session._loop.close()

    def load_bundle_specification(self) -> None:
        """Fill the SDK's cache from ``base_url``. The SDK would fetch it from api.planet.com in any case."""
        loader: Any = planet.specs.PRODUCT_BUNDLES
        if getattr(loader, "cache", None) is None:
            with open_url(f"{self.base_url}/compute/ops/bundles/spec") as response:
                bundles = json.load(response)["bundles"]
            item_types = {item_type for bundle in bundles.values() for item_type in bundle["assets"]}
            loader.cache = {"bundles": bundles, "bundle_names": bundles.keys(), "item_types": item_types}

    def download_file(self, url: str, path: Path) -> None:
        """Make one attempt. A failure can leave a short file."""
        self.orders.download_asset(url, path.name, path.parent, overwrite=True, progress_bar=False)
