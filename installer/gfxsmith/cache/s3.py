"""A store in a bucket of S3, or of a server that speaks its protocol."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import boto3
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import ClientError

from gfxsmith.base.errors import FetchError
from gfxsmith.base.events import Downloading, Sink
from gfxsmith.base.http import certificates, hint_for, root_cause
from gfxsmith.cache.store import ATTEMPTS, TIMEOUT_S, Denied, Item

_ABSENT = ("NoSuchKey", "404")
_TAKEN = ("PreconditionFailed", "ConditionalRequestConflict")


class S3Store:
    """A store in an S3 bucket. Credentials, region and endpoint are found as by the AWS CLI."""

    def __init__(
        self, url: str, environ: Mapping[str, str], emit: Sink, timeout_s: float = TIMEOUT_S
    ) -> None:
        self._bucket, _, prefix = url.partition("://")[2].partition("/")
        self._prefix = f"{prefix.strip('/')}/".lstrip("/")
        self._environ = environ
        self._emit = emit
        self._timeout_s = timeout_s

    def read(self, name: str) -> bytes | None:
        with _unless(*_ABSENT):
            return bytes(self._client.get_object(**self._place(name))["Body"].read())
        return None

    def download(self, name: str, path: Path, title: str) -> bool:
        done = 0

        def show(more_bytes: int) -> None:
            nonlocal done
            done += more_bytes
            self._emit(Downloading(title, done, None))

        with _unless(*_ABSENT):
            self._client.download_file(
                Filename=str(path),
                Config=TransferConfig(num_download_attempts=ATTEMPTS),
                Callback=show if title else None,
                **self._place(name),
            )
            if title:
                self._emit(Downloading(title, done, done, finished=True))
            return True
        return False

    def write(self, name: str, content: bytes | Path) -> None:
        with _unless():
            if isinstance(content, bytes):
                self._client.put_object(Body=content, **self._place(name))
            else:
                with content.open("rb") as stream:
                    self._client.upload_fileobj(stream, **self._place(name))

    def create(self, name: str, content: bytes) -> bool:
        if self.read(name) is not None:  # not every server honours the condition
            return False
        with _unless(*_TAKEN):
            try:
                self._client.put_object(Body=content, IfNoneMatch="*", **self._place(name))
            except ClientError as error:
                if _code(error) != "NotImplemented":
                    raise
                self._client.put_object(Body=content, **self._place(name))
            return True
        return False

    def delete(self, name: str) -> None:
        with _unless(*_ABSENT):
            self._client.delete_object(**self._place(name))

    def list(self, directory: str) -> list[Item] | None:
        try:
            with _unless():
                pages = self._client.get_paginator("list_objects_v2").paginate(
                    Bucket=self._bucket, Prefix=f"{self._prefix}{directory}/"
                )
                files = [each for page in pages for each in page.get("Contents", ())]
                start = len(self._prefix)
                items = [
                    Item(f["Key"][start:], f["Size"], f["LastModified"].timestamp()) for f in files
                ]
        except Denied:
            return None
        return items

    def _place(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    @cached_property
    def _client(self) -> Any:
        def given(name: str) -> str | None:
            return self._environ.get(name, "").strip() or None

        config = Config(
            connect_timeout=self._timeout_s,
            read_timeout=self._timeout_s,
            retries={"mode": "standard", "total_max_attempts": ATTEMPTS},
            # We have hashes of our own, and servers other than Amazon's may refuse the newer ones.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        return boto3.session.Session().client(
            "s3",
            config=config,
            endpoint_url=given("AWS_ENDPOINT_URL_S3") or given("AWS_ENDPOINT_URL"),
            region_name=given("AWS_REGION") or given("AWS_DEFAULT_REGION"),
            aws_access_key_id=given("AWS_ACCESS_KEY_ID"),
            aws_secret_access_key=given("AWS_SECRET_ACCESS_KEY"),
            aws_session_token=given("AWS_SESSION_TOKEN"),
            verify=given("AWS_CA_BUNDLE") or certificates(self._environ),
        )


@contextmanager
def _unless(*expected: str) -> Iterator[None]:
    """Ignore the expected error codes, and turn other errors into FetchError.

    Only the code is reported, since some messages quote the credentials.
    """
    try:
        yield
    except ClientError as error:
        if (code := _code(error)) in expected:
            return
        if error.response.get("ResponseMetadata", {}).get("HTTPStatusCode") in (401, 403):
            raise Denied(f"it answered {code}", hint="check the AWS credentials") from error
        hint = "check the bucket's name, AWS_REGION and AWS_ENDPOINT_URL"
        raise FetchError(f"it answered {code}", hint=hint) from error
    except Exception as error:  # boto has no root for its errors
        cause = str(root_cause(error)).partition("\n")[0]
        hint = hint_for(cause, otherwise="check the AWS credentials and AWS_ENDPOINT_URL")
        raise FetchError(cause, hint=hint) from error


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))
