import jax
import pytest
from jaxtyping import install_import_hook

# The shapes in these modules' annotations are checked on every call that the tests make.
CHECKED = ["groups", "tasks", "theory", "deviation", "metrics", "layers", "model"]
install_import_hook([f"canonrep_jax.{name}" for name in CHECKED], "beartype.beartype")
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Tests that train the same shapes compile them once, also across subprocesses. The cache starts empty."""
    settings = {
        "jax_compilation_cache_dir": str(tmp_path_factory.mktemp("xla")),
        "jax_persistent_cache_min_compile_time_secs": 0.1,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            jax.config.update(name, value)
            patch.setenv(name.upper(), str(value))
        yield
