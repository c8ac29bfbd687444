import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import numpy as np
import psutil

import onetake
from onetake.data.labels.tables import write_table
from onetake.data.phantom import draw_clip
from onetake.media import write_video
from scripts.kill_and_resume import PATIENCE
from tests.training.harness import LOOPBACK, free_port, logged, options, saved_steps


@contextmanager
def launched(launcher, flags, data, run, arguments):
    line = [sys.executable, "-m", launcher, *flags.split(), "-m", "onetake", "train", data, "--out", run]
    env = os.environ | LOOPBACK | {"OMP_NUM_THREADS": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([*line, *arguments], env=env, text=True, **pipes) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children() if process.poll() is None else []:
                    child.kill()
            process.kill()


def test_torchrun_and_accelerate_meet_as_two_nodes_and_finish_on_uneven_buckets(tmp_path):
    data, run, port = tmp_path / "clips", tmp_path / "run", free_port()
    rows = [{"path": f"{index}.mp4", "split": "val" if index == 7 else "train"} for index in range(8)]
    for index, row in enumerate(rows):
        frames = draw_clip(np.random.default_rng(index), 50, 9)
        write_video(data / row["path"], frames[:, : frames.shape[1] // 2] if index in (5, 6) else frames, 16)
    write_table(data / "labels.csv", rows)

    job = (data, run, options("--steps=6", train__previews=1))
    torchrun = f"--nnodes 2 --node-rank 0 --nproc-per-node 1 --master-addr 127.0.0.1 --master-port {port}"
    accelerate = (
        "--multi_gpu --num_machines 2 --machine_rank 1 --num_processes 2 --same_network "
        f"--main_process_ip 127.0.0.1 --main_process_port {port}"
    )
    with (
        launched("torch.distributed.run", torchrun, *job) as first,
        launched("accelerate.commands.launch", accelerate, *job) as second,
    ):
        for node in (second, first):
            output, _ = node.communicate(timeout=PATIENCE)
            assert node.returncode == 0, output
    assert len(onetake.load(run).spec.cells) == 2
    assert list(logged(run, "val_loss")) == [0, 3, 6]
    assert (run / "report.html").exists()


def test_sigterm_to_torchrun_saves_first(clips, tmp_path):
    run, arguments = tmp_path / "run", options("--steps=100000")
    flags = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    with launched("torch.distributed.run", flags, clips, run, arguments) as torchrun:
        while torchrun.poll() is None and not logged(run, "loss", "tokenizer"):
            time.sleep(0.1)
        torchrun.send_signal(signal.SIGTERM)
        output, _ = torchrun.communicate(timeout=PATIENCE)
    assert saved_steps(run, "tokenizer"), output
    assert f"saved the tokenizer at step {saved_steps(run, 'tokenizer')[-1]}. Run the same command" in output
