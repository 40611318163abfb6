"""Real servers for the lake's tests. All listen on loopback only, and report to nobody."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pyarrow import fs

from support.programs import PATIENCE_S, need, wait_for

LOOPBACK = "127.0.0.1"
BUCKET = "lake"
KEY, SECRET, READER_KEY = "writer", "made-up-secret", "reader"


def free_ports(count):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [own.getsockname()[1] for own in sockets]


@contextmanager
def running(command, log, **variables):
    with open(log, "wb") as output:
        process = subprocess.Popen(
            [str(word) for word in command],
            stdout=output,
            stderr=output,
            cwd=log.parent,
            env=os.environ | variables,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait(PATIENCE_S)


def aws_variables(port):
    """Complete, so that the SDK looks nowhere else."""
    return {
        "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{port}",
        "AWS_ENDPOINT_URL_S3": "",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_SESSION_TOKEN": "",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def s3_client(port):
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    return fs.S3FileSystem(
        access_key=KEY,
        secret_key=SECRET,
        region="us-east-1",
        scheme="http",
        endpoint_override=f"{LOOPBACK}:{port}",
        allow_bucket_creation=True,
    )


@contextmanager
def s3_server(folder):
    """SeaweedFS with one empty bucket. Yields its port."""
    need(shutil.which("weed"), "SeaweedFS's `weed` (conda-forge: seaweedfs)")
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": actions}
        for key, actions in ((KEY, ["Admin"]), (READER_KEY, ["Read", "List"]))
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    parts = ("s3", "master", "volume", "filer")
    flags = [f"-{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = free_ports(len(flags))
    command = ["weed", "server", "-dir=.", f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}", "-s3"]
    command += [f"{flag}={port}" for flag, port in zip(flags, ports, strict=True)]
    command += ["-master.telemetry=false", "-s3.config=s3.json", "-s3.port.iceberg=0"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.max=64", "-volume.minFreeSpace=0"]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    with running(command, folder / "weed.log") as process:

        def takes_objects():
            assert process.poll() is None, (folder / "weed.log").read_text()
            with suppress(OSError):
                socket.create_connection((LOOPBACK, ports[0])).close()
                client = s3_client(ports[0])
                client.create_dir(BUCKET)
                with client.open_output_stream(f"{BUCKET}/ready") as stream:
                    stream.write(b"yes")
                return True

        wait_for(takes_objects, 180)
        yield ports[0]


@contextmanager
def spark_cluster(folder, variables):
    """A standalone master and two workers of one core each. Yields its address."""
    import pyspark

    home = Path(pyspark.__file__).parent
    port, *worker_ports = free_ports(3)
    master = f"spark://{LOOPBACK}:{port}"
    settings = "-Dspark.master.rest.enabled=false"
    variables = variables | {
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_IP": LOOPBACK,
        "SPARK_LOCAL_DIRS": str(folder),
        "SPARK_MASTER_OPTS": settings,
        "SPARK_DAEMON_MEMORY": "512m",
        "PYSPARK_PYTHON": sys.executable,
    }

    def daemon(kind, name, port, *arguments):
        command = [home / "bin/spark-class", f"org.apache.spark.deploy.{kind}", "--host", LOOPBACK]
        command += ["--port", port, "--webui-port", 0, *arguments]
        return running(command, folder / f"{name}.log", **variables)

    with ExitStack() as daemons:
        daemons.enter_context(daemon("master.Master", "master", port))
        wait_for(lambda: "ALIVE" in (folder / "master.log").read_text(), 180)
        for number, own in enumerate(worker_ports):
            limits = ["--cores", 1, "--memory", "1g", "--work-dir", folder / f"worker-{number}"]
            daemons.enter_context(daemon("worker.Worker", f"worker-{number}", own, *limits, master))
        wait_for(lambda: (folder / "master.log").read_text().count("Registering worker") >= 2, 180)
        yield master
