"""The parameters that `join_hosts` passes to `jax.distributed`, and mutual TLS on loopback."""

import os
import shutil
import socket
import subprocess
import sys
from unittest.mock import create_autospec

import jax
import pytest

import jaxmed
from jaxmed._runtime import hosts, slurm

SLURM_ENVIRONMENT = {
    "SLURM_JOB_ID": "4099",
    "SLURM_STEP_NODELIST": "node[07-08]",
    "SLURM_STEP_NUM_NODES": "2",
    "SLURM_STEP_NUM_TASKS": "12",
    "SLURM_NTASKS": "12",
    "SLURM_PROCID": "11",
    "SLURM_LOCALID": "5",
    "CUDA_VISIBLE_DEVICES": "0,1,2,3",
}
MUTUAL_TLS_PROGRAM = """
import os, socket, ssl, sys, jaxmed
from jaxmed._runtime.hosts import from_every_host
port, host_index = map(int, sys.argv[1:])
jaxmed.join_hosts(f"127.0.0.1:{port}", 2, host_index)
context = ssl.create_default_context(cafile=os.environ["JAX_MTLS_CA_FILE"])
context.load_cert_chain(os.environ["JAX_MTLS_CERT_FILE"], os.environ["JAX_MTLS_KEY_FILE"])
context.set_alpn_protocols(["h2"])
with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
    context.wrap_socket(connection, server_hostname="127.0.0.1").close()
assert from_every_host(lambda index: "x" * 100 * index) == ["", "x" * 100]
"""


@pytest.fixture
def initialize(monkeypatch):
    """A mock of `jax.distributed.initialize`, in an environment without Slurm or JAX variables."""
    mock = create_autospec(jax.distributed.initialize)
    monkeypatch.setattr(jax.distributed, "initialize", mock)
    monkeypatch.setattr(hosts, "_exchange", lambda value: [value])
    monkeypatch.setattr(hosts, "_is_joined", False)
    monkeypatch.setattr(os, "environ", {})
    return mock


@pytest.mark.parametrize("bind_address", [None, "127.0.0.1:7000"])
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [((), ("node07:61443", 12, 11, [1])), (("first:7000", 2, 1), ("first:7000", 2, 1, None))],
    ids=["slurm", "explicit"],
)
def test_the_coordinator_binds_to_one_address(arguments, expected, bind_address, initialize):
    os.environ.update(SLURM_ENVIRONMENT)
    if bind_address:
        os.environ["JAX_COORDINATOR_BIND_ADDRESS"] = bind_address
    jaxmed.join_hosts(*arguments)
    initialize.assert_called_once_with(
        *expected,
        coordinator_bind_address=bind_address or expected[0],
        cluster_detection_method="deactivate",
    )


def test_joining_without_arguments_outside_slurm_is_an_error(initialize):
    with pytest.raises(jaxmed.JaxmedError, match="is this a Slurm task"):
        jaxmed.join_hosts()
    initialize.assert_not_called()


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"SLURM_STEP_NODELIST": "node1"}, "node1:61443"),
        ({"SLURM_STEP_NODELIST": "node1,gpu[2-3]"}, "node1:61443"),
        ({"SLURM_STEP_NODELIST": "node[001,007-015],gpu2"}, "node001:61443"),
        ({"SLURM_STEP_NODELIST": "rack[1-2]node[03-04]-ib"}, "rack1node03-ib:61443"),
        ({"JAX_COORDINATOR_PORT": "7000"}, "node07:7000"),
        ({"JAX_COORDINATOR_ADDRESS": "first:7000"}, "first:7000"),
    ],
)
def test_the_slurm_coordinator_is_on_the_first_node(overrides, expected):
    assert slurm.get_coordinator_address(SLURM_ENVIRONMENT | overrides) == expected


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"CUDA_VISIBLE_DEVICES": "2"}, [0]),
        ({"SLURM_STEP_NUM_TASKS": "2", "SLURM_LOCALID": "0"}, [0, 1, 2, 3]),
        ({"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_GPUS_PER_TASK": "2"}, [0, 1]),
        ({"SLURM_LOCALID": "3"}, [3]),
        ({"SLURM_LOCALID": "4"}, [0]),
        ({"SLURM_LOCALID": "5"}, [1]),
        ({"JAX_LOCAL_DEVICE_IDS": "1"}, None),
        ({"CUDA_VISIBLE_DEVICES": ""}, [5]),
    ],
)
def test_a_slurm_task_is_assigned_visible_gpus(overrides, expected):
    assert slurm.get_gpu_indices(SLURM_ENVIRONMENT | overrides) == expected


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to create a certificate")
def test_jax_s_environment_variables_enable_mutual_tls(tmp_path):
    certificate, key = str(tmp_path / "certificate.pem"), str(tmp_path / "key.pem")
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=jaxmed-test"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *options], check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
        "JAX_MTLS_CERT_FILE": certificate,
        "JAX_MTLS_KEY_FILE": key,
        "JAX_MTLS_CA_FILE": certificate,
    }
    command = [sys.executable, "-c", MUTUAL_TLS_PROGRAM, str(port)]
    processes = [subprocess.Popen([*command, index], env=environment) for index in "01"]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
