import pytest

from dentaljax.errors import UserError
from dentaljax.system.files import write_directory_atomically
from dentaljax.system.locks import lock_directory


def test_directory_appears_after_the_block_without_stale_files(tmp_path):
    (tmp_path / "cache.unfinished" / "stale").mkdir(parents=True)
    with write_directory_atomically(tmp_path / "cache") as temporary_directory:
        (temporary_directory / "data").write_text("complete")
        assert not (tmp_path / "cache").exists()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["cache", "data"]


def test_failed_directory_write_leaves_no_files(tmp_path):
    with pytest.raises(KeyboardInterrupt), write_directory_atomically(tmp_path / "cache") as temporary_directory:
        (temporary_directory / "data").write_text("partial")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_directory_lock_rejects_a_second_holder_until_released(tmp_path):
    with lock_directory(tmp_path), pytest.raises(UserError, match="another run is using"), lock_directory(tmp_path):
        pass
    with lock_directory(tmp_path):
        pass
