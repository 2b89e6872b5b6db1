import os

import pytest


@pytest.fixture(scope="module", autouse=True)
def _private_folder_and_environment(tmp_path_factory):
    """Module-scoped fixtures run commands too, before the environment of each test is set."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("SLURM_", "WANDB_"))]:
            patch.delenv(name)
        patch.setenv("WANDB_MODE", "disabled")
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.chdir(tmp_path_factory.mktemp("pinned"))
        yield
