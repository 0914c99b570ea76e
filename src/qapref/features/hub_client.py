"""Requests to the Hugging Face hub, with finite timeouts, progress reports and errors that name the remedy."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

from qapref.errors import QaprefError
from qapref.progress import ProgressReporter, log_message

LISTING_TIMEOUT_SECONDS = 30.0
MAX_FILE_TIMEOUT_SECONDS = 300.0
RETRY_DELAYS_SECONDS = (2.0, 8.0)

_FILE_TIMEOUT_CONSTANTS = ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")
_constants_lock = threading.Lock()


class HubUnavailableError(QaprefError):
    """The hub is unreachable, overloaded or switched off by `HF_HUB_OFFLINE`, so a later request may succeed."""


def list_hub_repository_files(model_name: str, revision: str | None) -> list[str]:
    """Return the paths in a model's repository. Retries HTTP 408, 429 and 5xx after each of `RETRY_DELAYS_SECONDS`."""
    from huggingface_hub import HfApi
    from huggingface_hub.errors import HfHubHTTPError

    def request_file_names() -> list[str]:
        model = HfApi().model_info(model_name, revision=revision, timeout=LISTING_TIMEOUT_SECONDS)
        return [file.rfilename for file in model.siblings or ()]

    log_message(f"Looking up {model_name} on the Hugging Face hub (timeout {LISTING_TIMEOUT_SECONDS:g} s).")
    with _translate_hub_errors(model_name):
        for delay in RETRY_DELAYS_SECONDS:
            try:
                return request_file_names()
            except HfHubHTTPError as error:
                if not _is_transient_http_status(error.response.status_code):
                    raise
                log_message(f"The hub answered HTTP {error.response.status_code}. Retrying in {delay:g} s.")
                time.sleep(delay)
        return request_file_names()


def download_file(model_name: str, revision: str | None, file_name: str, *, show_progress: bool = False) -> Path:
    """Download one file into the Hugging Face cache, and return its path in the directory named after the commit."""
    from huggingface_hub import hf_hub_download

    progress = (
        ProgressReporter(f"Downloading {file_name} of {model_name}", interval=5.0, report_immediately=True)
        if show_progress
        else None
    )
    with _translate_hub_errors(model_name), _limit_download_timeouts():
        return Path(
            hf_hub_download(model_name, file_name, revision=revision, tqdm_class=_create_progress_bar_class(progress))
        )


@contextmanager
def _limit_download_timeouts() -> Iterator[None]:
    """Limit the `HF_HUB_*_TIMEOUT` values, which override any argument and overflow the HTTP client when very large."""
    from huggingface_hub import constants

    with _constants_lock:
        original_timeouts = {name: getattr(constants, name) for name in _FILE_TIMEOUT_CONSTANTS}
        try:
            for name, timeout in original_timeouts.items():
                setattr(constants, name, min(timeout, MAX_FILE_TIMEOUT_SECONDS))
            yield
        finally:
            for name, timeout in original_timeouts.items():
                setattr(constants, name, timeout)


def _create_progress_bar_class(progress: ProgressReporter | None) -> type:
    """Return a tqdm class that draws nothing and reports its byte count to `progress`."""
    from huggingface_hub.utils import tqdm

    class ReportingBar(tqdm):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"disable": True})
            self.update(0)

        def update(self, byte_count: float = 1) -> None:
            self.n += byte_count
            if progress and self.total:
                progress(f"{self.n / 1e6:,.0f} of {self.total / 1e6:,.0f} MB")

        def update_transfer(self, byte_count: float) -> None:
            """Ignore network bytes. Without this method, a Xet download creates a second bar for them."""

        def set_transfer_postfix_str(self, postfix: str, refresh: bool = False) -> None:
            """Ignore the transfer rate."""

    return ReportingBar


def _is_transient_http_status(status_code: int) -> bool:
    return status_code in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS) or status_code >= 500


@contextmanager
def _translate_hub_errors(model_name: str) -> Iterator[None]:
    """Raise a `QaprefError` in place of the hub's and its HTTP client's errors. Disk errors pass through."""
    from httpx2 import HTTPError
    from huggingface_hub.errors import EntryNotFoundError, HFValidationError, OfflineModeIsEnabled, XetDownloadError

    try:
        yield
    except (HTTPError, HFValidationError, OfflineModeIsEnabled, XetDownloadError) as error:
        raise _convert_hub_error(model_name, error) from error
    except EntryNotFoundError as error:  # "not in the cache", caused by the request that failed
        raise _convert_hub_error(model_name, error.__cause__ or error) from error


def _convert_hub_error(model_name: str, error: BaseException) -> QaprefError:
    from httpx2 import TimeoutException
    from huggingface_hub import errors

    reason = str(error).strip().partition("\n")[0]
    match error:
        case errors.GatedRepoError():
            advice = " ".join(str(error).strip().split("\n\n", 1)[-1].split())  # the text after the status line
            return QaprefError(
                f"The encoder {model_name} is gated. Ask for access on its page, then run `hf auth login` or set "
                f"HF_TOKEN. The hub says: {advice}"
            )
        case errors.RevisionNotFoundError():
            return QaprefError(f"The encoder {model_name} has no such revision on the hub. Correct `revision`.")
        case errors.HFValidationError():
            return _create_model_not_found_error(model_name, reason)
        case errors.HfHubHTTPError():
            reason = f"HTTP {error.response.status_code}"
            if not _is_transient_http_status(error.response.status_code):
                return _create_model_not_found_error(model_name, reason)
        case TimeoutException():
            reason = "the request timed out"
        case errors.OfflineModeIsEnabled():
            reason = "HF_HUB_OFFLINE is set"
    return HubUnavailableError(
        f"The encoder {model_name} is not in the cache, and the Hugging Face hub is unavailable ({reason}). Check the "
        "network, or try again later. Without a network, copy the Hugging Face cache (HF_HOME) from a machine that "
        "has used the model."
    )


def _create_model_not_found_error(model_name: str, reason: str) -> QaprefError:
    return QaprefError(
        f"The encoder {model_name} is neither a directory nor a model on the Hugging Face hub ({reason}). Check the "
        "name, run `hf auth login` for a private model, or give the model's directory."
    )
