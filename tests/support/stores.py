"""A shared cache of each kind. S3 is MinIO, from conda-forge."""

import json
import os
import socket
import subprocess
import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from gfxsmith.base.events import WarningEvent, discard
from gfxsmith.cache.shared import open_store
from gfxsmith.config.load import load_settings
from gfxsmith.operations.services import wheel_cache
from tests.support.engine import eventually
from tests.support.programs import from_conda_forge

USER, PASSWORD = "gfxsmith-test", "not-a-real-secret"


@dataclass
class Place:
    """`environ` may write there. `server` is the file server behind an HTTP one."""

    kind: str
    url: str
    environ: dict = field(default_factory=dict)
    server: object = None

    @property
    def store(self):
        return open_store(self.url, self.environ, discard)


class Machine:
    """A home of its own, and a wheel cache as one command would have it."""

    def __init__(self, home, place=None, **variables):
        self.home, self.events = home, []
        environ = {"GFXSMITH_HOME": str(home)}
        environ |= (place.environ | {"GFXSMITH_CACHE": place.url} if place else {}) | variables
        home.mkdir(parents=True, exist_ok=True)
        self.settings = load_settings(environ=environ, cwd=home)
        self.wheels = wheel_cache(self.settings, self.events.append)

    def builds(self, key, content=b"wheel", recipe="toy", **inputs):
        wheel = self.home / f"{recipe}-1.0+x-py3-none-any.whl"
        wheel.write_bytes(content)
        return self.wheels.put(key, wheel, {"recipe": {"name": recipe}, **inputs})

    @property
    def cautions(self):
        return [event.text for event in self.events if isinstance(event, WarningEvent)]


@contextmanager
def minio(folder):
    """Yields the variables of its owner. With them a client never looks for credentials itself."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    env = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD, "HOME": str(folder)}
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off"}
    env |= {"MINIO_CI_CD": "on", "PATH": os.environ["PATH"]}
    argv = [
        from_conda_forge("minio", "minio-server"),
        "server",
        "--quiet",
        "--address",
        f"127.0.0.1:{port}",
        folder / "data",
    ]
    environ = {"AWS_ACCESS_KEY_ID": USER, "AWS_SECRET_ACCESS_KEY": PASSWORD}
    environ |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_REGION": "us-east-1"}
    environ |= {"AWS_EC2_METADATA_DISABLED": "true"}
    with subprocess.Popen(argv, env=env, stdout=subprocess.DEVNULL) as process:

        def is_up():
            assert process.poll() is None
            with suppress(Exception):
                return aws("s3", environ).list_buckets()

        try:
            eventually(is_up)
            yield environ
        finally:
            process.kill()


def aws(service, environ):
    import boto3

    return boto3.client(
        service,
        endpoint_url=environ["AWS_ENDPOINT_URL"],
        region_name=environ["AWS_REGION"],
        aws_access_key_id=environ["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=environ["AWS_SECRET_ACCESS_KEY"],
    )


def new_bucket(environ):
    aws("s3", environ).create_bucket(Bucket=(name := uuid.uuid4().hex))
    return Place("s3", f"s3://{name}/team/cache", environ)


def allowed_only(environ, *actions):
    """The variables of somebody who may do no more than this."""
    statement = {"Effect": "Allow", "Action": actions, "Resource": ["arn:aws:s3:::*"]}
    given = aws("sts", environ).assume_role(
        RoleArn="arn:aws:iam::000000000000:role/test",
        RoleSessionName="test",
        Policy=json.dumps({"Version": "2012-10-17", "Statement": [statement]}),
    )["Credentials"]
    return environ | {
        "AWS_ACCESS_KEY_ID": given["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": given["SecretAccessKey"],
        "AWS_SESSION_TOKEN": given["SessionToken"],
    }
