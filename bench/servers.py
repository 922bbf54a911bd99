"""Real XRootD and S3 servers on loopback, and a relay that makes them seem far away."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from hcol.errors import UnavailableError

S3_KEY, S3_SECRET = "analyst", "secret-of-the-analyst"


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


@contextmanager
def running(*command, until, **options):
    """A program, from when `until()` stops failing to the end of the block."""
    if not shutil.which(command[0]):
        raise UnavailableError(f"{command[0]} is not on PATH: see docs/clusters.md")
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([*map(str, command)], stdout=log, stderr=log, **options)
        try:
            for _ in range(600):
                with suppress(Exception):
                    until()
                    break
                if process.poll() is not None:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} ended: {log.read()[-2000:].decode()}")
                time.sleep(0.2)
            else:
                until()
            yield process
        finally:
            process.kill()
            process.wait()


def answers(port, host="127.0.0.1"):
    return lambda: socket.create_connection((host, port), 1).close()


@contextmanager
def xrootd():
    """Its port. It serves the folder /store."""
    (port,) = free_ports(1)
    with tempfile.TemporaryDirectory() as folder:
        for name in (".", "store"):
            Path(folder, name).mkdir(exist_ok=True)
            Path(folder, name).chmod(0o777)
        config = Path(folder, "config")
        # It listens on every interface, and so must be told whom to admit.
        config.write_text(
            f"xrd.port {port}\nxrd.allow host localhost\nall.export /store\n"
            f"oss.localroot {folder}\nall.adminpath {folder}\nall.pidpath {folder}\n"
        )
        user = ["-R", "nobody"] if os.geteuid() == 0 else []
        with running("xrootd", "-c", config, *user, until=answers(port), cwd=folder):
            yield port


def s3_environment(port):
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": S3_KEY,
        "AWS_SECRET_ACCESS_KEY": S3_SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextmanager
def seaweed():
    """The port of SeaweedFS's S3 service. It has the bucket `store`."""
    import s3fs

    services = ("master", "volume", "filer", "s3")
    names = [f"{service}.port{end}" for service in services for end in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    with tempfile.TemporaryDirectory() as folder:
        keys = [{"accessKey": S3_KEY, "secretKey": S3_SECRET}]
        user = {"name": S3_KEY, "credentials": keys, "actions": ["Admin"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [user]}))
        address = {"endpoint_url": f"http://127.0.0.1:{ports['s3.port']}"}
        store = s3fs.S3FileSystem(key=S3_KEY, secret=S3_SECRET, **address)

        def takes_a_file():
            answers(ports["s3.port"])()
            store.makedirs("store", exist_ok=True)
            store.pipe_file("store/ready", b"1" * 10_000)

        options = [f"-{name}={port}" for name, port in ports.items()]
        options += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.port.iceberg=0"]
        options += ["-s3.config=s3.json", "-dir=.", "-master.volumeSizeLimitMB=256"]
        options += ["-volume.max=100", "-master.telemetry=false"]
        with running("weed", "server", *options, until=takes_a_file, cwd=folder):
            yield ports["s3.port"]


@contextmanager
def delayed(port, seconds):
    """Another port for the same server, on which each round trip takes so much longer."""
    (near,) = free_ports(1)
    command = sys.executable, "-m", __spec__.name, near, port, seconds / 2
    with running(*command, until=answers(near), cwd=Path(__file__).parents[1]):
        yield near


async def _relay(near, far, seconds):
    loop = asyncio.get_running_loop()

    async def forward(reader, writer):
        with suppress(OSError):
            while block := await reader.read(1 << 20):
                loop.call_later(seconds, writer.write, block)
        loop.call_later(seconds, writer.close)

    async def connected(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", far, limit=1 << 22)
        await asyncio.gather(forward(reader, far_writer), forward(far_reader, writer))

    await (await asyncio.start_server(connected, "127.0.0.1", near)).serve_forever()


if __name__ == "__main__":
    asyncio.run(_relay(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
