"""Workdirs in a bucket, against a fake server on the loopback address."""

import json
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
import repository
from checkpoint_steps import list_step_names, make_weights, save_steps, verify_latest_step
from fake_gcs import BUCKET, serve_fake_bucket
from runs import (
    assert_trees_equal,
    find_latest_checkpoint,
    make_train_arguments,
    read_error_line,
    read_metrics,
    run_training,
)

import dentaljax
from dentaljax.checkpoints.locking import lock_workdir
from dentaljax.checkpoints.weights import resolve_checkpoint
from dentaljax.cli import main
from dentaljax.errors import UserError
from dentaljax.system import leases, locks
from dentaljax.system.paths import parse_workdir
from dentaljax.training.log import read_log

pytestmark = pytest.mark.usefixtures("quick_compiles", "bucket", "empty_working_directory")

ROOT = f"gs://{BUCKET}"
RUN = f"{ROOT}/run"


@pytest.fixture(scope="module")
def bucket():
    with serve_fake_bucket() as server:
        yield server


@pytest.fixture
def empty_working_directory(tmp_path_factory, monkeypatch):
    """A URL that was treated as a relative path would leave a directory here."""
    directory = tmp_path_factory.mktemp("working")
    monkeypatch.chdir(directory)
    yield
    assert not list(directory.iterdir())


@pytest.fixture(scope="module")
def remote_run(bucket, quick_compiles):
    """Stopped once by a rejected commit, and then resumed."""
    bucket.rejected_upload_pattern = r"finetune/latest/4/commit_success"
    assert run_training(RUN) == 1
    assert find_latest_checkpoint(parse_workdir(RUN), "finetune").info.step == 2
    bucket.rejected_upload_pattern = None
    assert run_training(RUN) == 0
    return parse_workdir(RUN)


@pytest.fixture
def stage(request):
    return parse_workdir(f"{ROOT}/{request.node.originalname}/finetune")


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(leases, "LEASE_RENEWAL_SECONDS", 0.02)


def test_resumed_remote_run_equals_local_run(remote_run, bucket, tmp_path):
    assert run_training(tmp_path) == 0
    for stage in ("pretrain", "finetune"):
        assert_trees_equal(
            find_latest_checkpoint(remote_run, stage).load_variables(),
            find_latest_checkpoint(tmp_path, stage).load_variables(),
        )
        assert read_log(remote_run / stage) == read_log(tmp_path / stage)
        assert list((remote_run / stage / "tensorboard").glob("events.*"))
    assert read_metrics(remote_run) == read_metrics(tmp_path)
    assert {path.name for path in remote_run.iterdir()} == {path.name for path in tmp_path.iterdir()} - {".lock"}
    for name, (content, _) in bucket.objects.items():
        assert BUCKET.encode() not in content or not ("/latest/" in name or "/best/" in name), name


def test_load_export_and_init_from_accept_urls(remote_run, tmp_path):
    expected = find_latest_checkpoint(remote_run, "pretrain").load_variables()
    assert_trees_equal(dentaljax.load(f"{RUN}/pretrain").variables, expected)
    assert dentaljax.load(Path(RUN)).info.stage == "finetune"  # pathlib has collapsed the double slash
    assert main(["export", RUN, "--out", f"{ROOT}/weights.npz"]) == 0
    assert dentaljax.load(f"{ROOT}/weights.npz").info == dentaljax.load(remote_run).info
    assert run_training(tmp_path, "stages=finetune", f"init_from={RUN}/pretrain") == 0
    assert_trees_equal(
        find_latest_checkpoint(tmp_path, "finetune").load_variables(),
        find_latest_checkpoint(remote_run, "finetune").load_variables(),
    )


def test_evaluate_and_segment_accept_urls(remote_run, tmp_path, capsys):
    assert main(["evaluate", RUN, "--out", str(tmp_path / "scores.json")]) == 0
    assert json.loads((tmp_path / "scores.json").read_text())["accuracy"] == read_metrics(remote_run)["accuracy"]
    (tmp_path / "jaw.stl").touch()
    command = ["segment", str(tmp_path / "jaw.stl"), "--out", str(tmp_path), "--model", f"{RUN}/pretrain"]
    assert main(command) == 1 and f"{RUN}/pretrain holds no segmenter" in read_error_line(capsys)


def test_plain_orbax_restores_remote_step(stage):
    import orbax.checkpoint as ocp

    save_steps(stage, 1, 2, 3)
    with ocp.CheckpointManager(str(stage / "latest")) as manager:
        assert list(manager.all_steps()) == [2, 3]
        np.testing.assert_equal(manager.restore(3)["weights"], make_weights(3))


def test_corrupt_remote_step_is_skipped_and_replaced(stage, bucket):
    save_steps(stage, 1, 2)
    assert verify_latest_step(stage) == 2
    prefix = f"{stage.parent.name}/finetune/latest/2/"
    name = max(
        (name for name in bucket.objects if name.startswith(prefix)), key=lambda name: len(bucket.objects[name][0])
    )
    bucket.put_object(name, bucket.objects[name][0][::-1])
    assert verify_latest_step(stage) == 1
    save_steps(stage, 2)
    assert verify_latest_step(stage) == 2


# After a rejected upload, gcsfs and Orbax leave objects whose finalisers raise.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("pattern", ["2/weights/.*manifest", "2/commit_success"])
def test_interrupted_upload_is_ignored_and_deleted(pattern, stage, bucket, monkeypatch, caplog):
    save_steps(stage, 1)
    with monkeypatch.context() as patch, pytest.raises(UserError, match="step 1 is intact"):
        patch.setattr(bucket, "rejected_upload_pattern", pattern)
        save_steps(stage, 2)
    assert verify_latest_step(stage) == 1 and "corrupt" not in caplog.text
    save_steps(stage, 3)
    assert list_step_names(stage) == ["1", "3"]
    stage.rmtree()


def test_uploaded_steps_of_earlier_versions_open_and_expire(stage, bucket):
    with tarfile.open(repository.ROOT / "tests/compatibility/release_0_1.tar.xz") as archive:
        for member in archive:
            if member.isfile() and (suffix := member.name.partition("workdir/")[2]):
                bucket.put_object(f"{stage.parent.name}/{suffix}", archive.extractfile(member).read())
    checkpoint = resolve_checkpoint(stage / "latest")
    assert checkpoint.info.step == 198 and "params" in checkpoint.load_variables()
    save_steps(stage, 199)
    assert list_step_names(stage) == ["198", "199"]
    save_steps(stage, 200)
    assert list_step_names(stage) == ["199", "200"]


@pytest.mark.usefixtures("short_leases")
def test_live_lease_rejects_second_run(stage):
    with lock_workdir(stage), pytest.raises(UserError, match="another run is using"), lock_workdir(stage):
        pass
    assert not (stage / ".lock").exists()


@pytest.mark.usefixtures("short_leases")
def test_blocking_lease_waits_for_release(stage):
    events = []

    def acquire_and_record():
        with locks.acquire_lock(stage / ".lock", blocking=True):
            events.append("acquired")

    with lock_workdir(stage):
        waiter = threading.Thread(target=acquire_and_record)
        waiter.start()
        waiter.join(0.2)
        events.append("released")
    waiter.join()
    assert events == ["released", "acquired"]


@pytest.mark.usefixtures("short_leases")
def test_expired_lease_is_taken_over_and_its_former_owner_cannot_save(stage, bucket, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_EXPIRY_SECONDS", 0.1)
    lock_name = f"{stage.parent.name}/finetune/.lock"
    bucket.put_object(lock_name, b"", {"owner": "killed"})
    with lock_workdir(stage):
        save_steps(stage, 1)
        with bucket.lock:
            bucket.put_object(lock_name, b"", {"owner": "successor"})
        with pytest.raises(UserError, match="taken over"):
            save_steps(stage, 2)
    assert list_step_names(stage) == ["1"] and bucket.objects[lock_name][1]["metadata"] == {"owner": "successor"}


@pytest.mark.slow
def test_remote_study_equals_local_study(tmp_path):
    command = ["study", "baselines", "--preset=tiny", "--models=point_mae", "--seeds=1", "--workdir"]
    assert main([*command, f"{ROOT}/study"]) == main([*command, str(tmp_path)]) == 0
    for name in ("results.csv", "report.html"):
        assert (parse_workdir(f"{ROOT}/study") / name).read_text() == (tmp_path / name).read_text()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (make_train_arguments("s3://bucket/run"), "unsupported scheme s3://"),
        (make_train_arguments("run", "init_from=https://example.invalid/weights.npz"), "unsupported scheme https://"),
        (["export", "file:///run", "--out=weights.npz"], "unsupported scheme file://"),
        (make_train_arguments("run", f"data.dir={ROOT}/scans"), "scheme gs://; expected a local path"),
        (["segment", "jaw.stl", f"--out={ROOT}/results"], "scheme gs://; expected a local path"),
        (make_train_arguments(ROOT), "expected gs://BUCKET/PATH"),
        (make_train_arguments("gs://absent-bucket/run"), "the bucket gs://absent-bucket does not exist"),
        (["export", f"{ROOT}/absent", "--out=weights.npz"], f"{ROOT}/absent holds no checkpoint"),
    ],
)
def test_invalid_url_gets_one_line(command, message, capsys):
    assert main(command) == 1
    assert message in read_error_line(capsys)
