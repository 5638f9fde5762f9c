"""An HTTP session for slow, busy or unreliable archives: timeouts, backoff and Retry-After."""

import html
import os
import re
import shutil
import time
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar
from xml.parsers.expat import ExpatError

import requests
import tenacity
import urllib3
from pyvo.dal import DALAccessError, DALQueryError
from requests.exceptions import InvalidSchema, MissingSchema

from oddsky.schema.exceptions import ConfigurationError, OddskyError
from oddsky.schema.version import get_version

Result = TypeVar("Result")

MAX_ATTEMPTS = 6
DEFAULT_TIMEOUT_SECONDS = 120
DEFAULT_BACKOFF_SECONDS = 2
MAX_RETRY_AFTER_SECONDS = 900
MAX_DOWNLOAD_GIB = 8
DOWNLOAD_CHUNK_BYTES = 1 << 20
MAX_ERROR_PAGE_BYTES = 100_000
MAX_EXCERPT_LENGTH = 400
# Every 5xx status is retried too.
RETRYABLE_CLIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_EARLY, HTTPStatus.TOO_MANY_REQUESTS)


class ArchiveError(ValueError):
    """A request has failed and is not retried. The caller adds the URL to the message."""


class RetriesExhaustedError(ArchiveError):
    """A request has failed MAX_ATTEMPTS times."""


class BadResponseError(Exception):
    """A response is truncated or has unexpected content. The request is retried."""


class ArchiveUnavailableError(OddskyError):
    """An archive fails repeatedly, so the command must be run again later."""


RETRYABLE_ERRORS = (
    BadResponseError,
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    DALAccessError,
    ConnectionError,
    TimeoutError,
    ExpatError,
    ValueError,
)
# Subclasses of RETRYABLE_ERRORS that another attempt would only repeat.
PERMANENT_ERRORS = (ArchiveError, DALQueryError, InvalidSchema, MissingSchema)


class RetryingSession(requests.Session):
    """A session that has no cache, sets a timeout on every request, and honours Retry-After.

    Attributes:
        timeout_seconds: Connect and read timeout, from ODDSKY_ARCHIVE_TIMEOUT.
        backoff_seconds: Delay before the second attempt, from ODDSKY_ARCHIVE_BACKOFF. It then doubles.
    """

    def __init__(self) -> None:
        super().__init__()
        self.headers["User-Agent"] = f"oddsky/{get_version()}"
        self.timeout_seconds = _read_seconds_variable("ODDSKY_ARCHIVE_TIMEOUT", DEFAULT_TIMEOUT_SECONDS)
        self.backoff_seconds = _read_seconds_variable("ODDSKY_ARCHIVE_BACKOFF", DEFAULT_BACKOFF_SECONDS)
        # Retry-After is recorded here, not in the retry policy, so that it delays every thread.
        self._next_request_time = 0.0
        self._open_responses: set[requests.Response] = set()

    def close(self) -> None:
        """Close every connection, including those of responses that pyvo read only in part."""
        for response in self._open_responses:
            response.close()
        super().close()

    def request(self, method: Any, url: Any, *args: Any, **kwargs: Any) -> requests.Response:
        """Send one request as `requests.Session.request` does, after any Retry-After delay.

        Raises:
            BadResponseError: If the status is retryable. The message quotes the response body.
        """
        time.sleep(max(0, self._next_request_time - time.monotonic()))
        kwargs["timeout"] = kwargs.get("timeout") or self.timeout_seconds
        response = super().request(method, url, *args, **kwargs)
        self._open_responses -= {earlier for earlier in list(self._open_responses) if earlier.raw.closed}
        self._open_responses.add(response)
        status = response.status_code
        if status in RETRYABLE_CLIENT_STATUSES or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            if retry_after := response.headers.get("Retry-After"):
                delay_seconds = min(urllib3.Retry().parse_retry_after(retry_after), MAX_RETRY_AFTER_SECONDS)
                self._next_request_time = max(self._next_request_time, time.monotonic() + delay_seconds)
            raise BadResponseError(format_http_error(response))
        return response

    def call_with_retry(self, operation: Callable[[], Result]) -> Result:
        """Call `operation` up to MAX_ATTEMPTS times with exponential backoff, and return its result.

        Raises:
            ArchiveError: At once, if `operation` raises one of PERMANENT_ERRORS.
            RetriesExhaustedError: If every attempt raises one of RETRYABLE_ERRORS.
        """
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_retryable),
            stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
            wait=tenacity.wait_exponential(multiplier=self.backoff_seconds),
        )
        try:
            return retrying(operation)
        except DALQueryError as error:
            raise ArchiveError(f"the archive refused the query: {format_excerpt(str(error))}") from error
        except (InvalidSchema, MissingSchema) as error:
            raise ArchiveError(str(error)) from error
        except tenacity.RetryError as error:
            last_error = error.last_attempt.exception()
            cause = getattr(last_error, "cause", None) or last_error  # pyvo wraps network errors
            message = format_excerpt(str(cause), is_html=False) or type(last_error).__name__
            raise RetriesExhaustedError(
                f"{MAX_ATTEMPTS} attempts failed, the last with: {message}"
            ) from last_error

    def download_file(self, url: str, path: Path, parse: Callable[[Path], Result], **params: str) -> Result:
        """Download a file with retries, and return the result of parsing it.

        Args:
            url: The file's URL.
            path: The destination, which is overwritten.
            parse: Reads the file. If it raises ValueError, OSError or EOFError, the download restarts.
            **params: The URL's query parameters.

        Raises:
            ArchiveError: If the server rejects the request, the file is too large, or every attempt fails.
        """
        path.write_bytes(b"")

        def download_and_parse() -> Result:
            self._resume_download(url, path, params)
            try:
                return parse(path)
            except (ValueError, OSError, EOFError) as error:
                with path.open("rb") as file:
                    content = file.read(MAX_ERROR_PAGE_BYTES)
                path.write_bytes(b"")
                if content.lstrip().startswith(b"<"):
                    excerpt = format_excerpt(content.decode("latin-1"))
                    raise BadResponseError(f"a web page instead of the file: {excerpt}") from error
                raise BadResponseError(error) from error

        return self.call_with_retry(download_and_parse)

    def _resume_download(self, url: str, path: Path, params: dict[str, str]) -> None:
        """Append the missing bytes to `path`, or overwrite it if the server ignores the Range header."""
        headers = {"Accept-Encoding": "identity"}
        if offset := path.stat().st_size:
            headers["Range"] = f"bytes={offset}-"
        with self.get(url, params=params, headers=headers, stream=True) as response:
            if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return
            if not response.ok:
                raise ArchiveError(format_http_error(response))
            with path.open("ab" if response.status_code == HTTPStatus.PARTIAL_CONTENT else "wb") as file:
                _check_download_size(path, int(response.headers.get("Content-Length", 0)))
                for chunk in response.iter_content(DOWNLOAD_CHUNK_BYTES):
                    _check_download_size(path, len(chunk), file.tell())
                    file.write(chunk)


def format_http_error(response: requests.Response) -> str:
    """Return the status of `response` with an excerpt of its body, and close it."""
    body = next(response.iter_content(MAX_ERROR_PAGE_BYTES), b"").decode("latin-1")
    response.close()
    return f"HTTP {response.status_code}: {format_excerpt(body) or response.reason}"


def format_excerpt(text: str, *, is_html: bool = True) -> str:
    """Return the start of a server's text on one line, without terminal control characters.

    Args:
        text: A response body or an error message.
        is_html: Whether to remove tags and decode entities.
    """
    if is_html:
        text = html.unescape(re.sub(r"(?is)<(script|style|head)\b.*?</\1>|<[/!?a-z][^<>]*>", " ", text))
    return "".join(filter(str.isprintable, " ".join(text.split())))[:MAX_EXCERPT_LENGTH]


def _is_retryable(error: BaseException) -> bool:
    return isinstance(error, RETRYABLE_ERRORS) and not isinstance(error, PERMANENT_ERRORS)


def _check_download_size(path: Path, pending_bytes: int, written_bytes: int = 0) -> None:
    if written_bytes + pending_bytes > MAX_DOWNLOAD_GIB << 30:
        raise ArchiveError(f"the file exceeds the download limit of {MAX_DOWNLOAD_GIB} GiB")
    free_bytes = shutil.disk_usage(path).free
    if pending_bytes > free_bytes:
        raise ArchiveError(
            f"the file needs {pending_bytes / 1e6:,.0f} MB in {path.parent}, "
            f"which has {free_bytes / 1e6:,.0f} MB free"
        )


def _read_seconds_variable(variable: str, default_seconds: float) -> float:
    text = os.environ.get(variable) or str(default_seconds)
    if not re.fullmatch(r"\d*\.?\d+", text) or not float(text):
        raise ConfigurationError(f"{variable} must be a positive number of seconds, got {text!r}.")
    return float(text)
