import os
import subprocess
import sys

import pytest
import torch.distributed as dist


@pytest.mark.skipif(sys.platform != "linux" or not dist.is_available(), reason="needs gloo on lo")
def test_two_ranks_report_local_bytes_and_train_on_unharmed(tmp_path, pytestconfig):
    command = [sys.executable, "-m", "tests.capture.two_ranks"]
    ranks = [
        subprocess.Popen(
            [*command, str(rank), (tmp_path / "meeting").as_uri()],
            cwd=pytestconfig.rootpath,
            env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        for rank in ranks:
            output, _ = rank.communicate(timeout=300)
            assert rank.returncode == 0
            assert output.split()[-3:] == ["data_parallel", "sharded", "tensor_parallel"]
    finally:
        for rank in ranks:
            rank.kill()
