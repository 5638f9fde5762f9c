"""The retry policy. These tests send no requests."""

import time
from unittest.mock import Mock

import pytest
from pyvo.dal import DALQueryError
from requests.exceptions import MissingSchema

from oddsky.etl.archives.http import ArchiveError, BadResponseError, RetriesExhaustedError, RetryingSession


@pytest.fixture
def session(monkeypatch):
    monkeypatch.delenv("ODDSKY_ARCHIVE_BACKOFF", raising=False)
    with RetryingSession() as session:
        yield session


@pytest.fixture
def delays(monkeypatch):
    """Replace `time.sleep`, and collect its arguments."""
    delays = []
    monkeypatch.setattr(time, "sleep", delays.append)
    return delays


def test_backoff_doubles_over_six_attempts(session, delays):
    operation = Mock(side_effect=[BadResponseError(f"error {number}") for number in range(1, 7)])
    with pytest.raises(RetriesExhaustedError, match="6 attempts failed, the last with: error 6") as error:
        session.call_with_retry(operation)
    assert delays == [2, 4, 8, 16, 32]
    assert isinstance(error.value.__cause__, BadResponseError)


def test_retry_returns_first_result(session, delays):
    assert session.call_with_retry(Mock(side_effect=[TimeoutError(), "result"])) == "result"
    assert delays == [2]


@pytest.mark.parametrize(
    ("error", "expected_type", "message"),
    [
        (ArchiveError("HTTP 404"), ArchiveError, "^HTTP 404$"),
        (DALQueryError("bad column"), ArchiveError, "^the archive refused the query: bad column"),
        (MissingSchema("no scheme"), ArchiveError, "^no scheme$"),
        (KeyError("SPECID"), KeyError, "SPECID"),
    ],
)
def test_permanent_error_is_not_retried(session, delays, error, expected_type, message):
    with pytest.raises(expected_type, match=message):
        session.call_with_retry(Mock(side_effect=error))
    assert delays == []
