import errno
import fcntl
import subprocess
import sys

import pytest

from numscope.core.atomic import FileLock
from numscope.data.prepare import claimed
from numscope.errors import UserError
from numscope.experiment.run_writer import RunWriter
from numscope.experiment.sweep_folder import Sweep

TRY_TO_LOCK = "import fcntl, sys; getattr(fcntl, sys.argv[1])(open(sys.argv[2], 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"


def is_free_for_another_process(call, file):
    return subprocess.run([sys.executable, "-c", TRY_TO_LOCK, call, file], capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("lock", "call", "name"),
    [
        (lambda folder: RunWriter(folder).locked(), "lockf", ".lock"),
        (lambda folder: Sweep(folder).locked(), "flock", ".lock"),
        (claimed, "flock", "*/lock"),
    ],
    ids=["run", "sweep", "store"],
)
def test_each_folder_is_locked_with_the_call_that_the_first_release_uses(tmp_path, lock, call, name):
    with lock(tmp_path):
        (file,) = tmp_path.glob(name)
        assert not is_free_for_another_process(call, file)


@pytest.mark.parametrize("call", ["lockf", "flock"])
def test_the_holder_is_refused_a_second_time_and_keeps_the_lock_when_it_asks(tmp_path, call):
    lock = FileLock(tmp_path / "lock", posix=call == "lockf")
    assert not lock.is_held()
    with lock.held():
        with pytest.raises(UserError, match="process"), lock.held(refusal=str):
            pass
        assert lock.is_held() and not is_free_for_another_process(call, lock.path)
    assert not lock.is_held() and is_free_for_another_process(call, lock.path)


def test_a_file_system_without_locks_causes_only_a_warning(tmp_path, monkeypatch, caplog):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with FileLock(tmp_path / "lock").held(refusal=str):
        assert "cannot be locked (Function not implemented)" in caplog.text
