"""When cached views are reused, recomputed and removed."""

import ast
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT, render_action

import depthjax
from depthjax.datasets.splits import ClipInfo
from depthjax.methods import create_method
from depthjax.structures import DepthClip
from depthjax.training import view_cache
from depthjax.training.examples import ExampleStore

CLIP = ClipInfo("wave", "wave", "1", "digest")
CUSTOM_VIEW_CONFIG = """
import dataclasses
import numpy as np
from depthjax.configs.compact import get_config
from depthjax.methods.compact import CompactMethod
from depthjax.methods.views.base import View

@dataclasses.dataclass(frozen=True)
class Length(View):
    offset: int

    def __call__(self, clip, weights):
        return np.array(len(clip) * {factor} + self.offset)

class METHOD(CompactMethod):
    def views(self):
        return super().views() | dict(length=Length(self.config.seed))
"""
PRINT_CACHED_MAXIMUM_SCRIPT = """
import depthjax, numpy
from depthjax.methods import create_method
from depthjax.training.view_cache import create_view_cache

method = create_method(depthjax.load_config())
view, clip = method.views()["points"], numpy.ones((2, 8, 8), "u2")
print(create_view_cache(view, method, {}).get("digest", lambda: view(clip, {})).max())
"""


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPTHJAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def load_example(spec, overrides=None):
    """Returns the example of `CLIP`, and whether the cache had all of its views."""
    requested_clips = []

    def read_clip(clip):
        requested_clips.append(clip)
        return DepthClip(render_action("wave", 1)[:10])

    data = SimpleNamespace(read=read_clip, get_cache_key=lambda clip: clip.digest)
    method = create_method(depthjax.load_config(str(spec), overrides))
    example = ExampleStore(data, method, {})[CLIP]
    return SimpleNamespace(example=example, is_cache_hit=not requested_clips)


def list_imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_entry_is_reused_when_model_config_changes():
    assert not load_example("compact").is_cache_hit
    assert load_example("compact", {"model.width": 8}).is_cache_hit


def test_entry_is_recomputed_when_view_config_changes():
    load_example("compact")
    assert load_example("compact", {"input.frames": 5}).example["points"].shape == (5, 128, 6)


def test_entry_is_recomputed_when_performer_selection_changes():
    load_example("compact")
    assert not load_example("compact", {"data.remove_background": False}).is_cache_hit


def test_entry_is_recomputed_when_body_model_changes(tmp_path, monkeypatch):
    def get_cached_value(value):
        method = create_method(depthjax.load_config())
        cache = view_cache.create_view_cache(method.views()["points"], method, {})
        return cache.get("digest", lambda: np.array(value))

    assert get_cached_value(1) == get_cached_value(2) == 1
    (tmp_path / "body.safetensors").write_bytes(b"only the checksum is read")
    monkeypatch.setenv("DEPTHJAX_BODY_MODEL", str(tmp_path / "body.safetensors"))
    assert get_cached_value(3) == 3


def test_only_changed_custom_view_is_recomputed(cache_directory, tmp_path):
    load_example("compact")
    config_path = tmp_path / "custom.py"
    for factor, seed, expected in ((1, 0, 10), (2, 0, 20), (2, 3, 23)):
        config_path.write_text(CUSTOM_VIEW_CONFIG.format(factor=factor))
        assert load_example(config_path, {"seed": seed}).example["length"] == expected
    assert len(list(cache_directory.glob("examples/*/*"))) == 1 + 3  # `points` is shared


def test_entry_is_recomputed_when_package_code_changes(tmp_path):
    shutil.copytree(ROOT / "depthjax", tmp_path / "depthjax")

    def read_cached_maximum():
        command = [sys.executable, "-c", PRINT_CACHED_MAXIMUM_SCRIPT]
        return float(subprocess.check_output(command, cwd=tmp_path, text=True))

    original_maximum = read_cached_maximum()
    with (tmp_path / "depthjax/preprocessing/point_clouds.py").open("a") as file:
        file.write(
            "\noriginal = sample_point_clouds"
            "\nsample_point_clouds = lambda *args, **kwargs: original(*args, **kwargs) + 1\n"
        )
    assert read_cached_maximum() == pytest.approx(original_maximum + 1)


def test_source_digest_covers_every_module_that_views_import():
    # `configs` and `errors` only validate values and report failures.
    covered_names = {path.removesuffix(".py") for path in view_cache._VIEW_SOURCE_PATHS}
    covered_names |= {"configs", "errors"}
    imported_names = {
        module.split(".")[1]
        for name in view_cache._VIEW_SOURCE_PATHS
        for path in (ROOT / "depthjax" / name).rglob("*.py")
        for module in list_imported_modules(path)
        if module.startswith("depthjax.")
    }
    assert imported_names <= covered_names


def test_only_expired_cache_directories_are_removed(cache_directory):
    for name in ("expired", "reopened"):
        view_cache.ArrayCache("examples", name).get(name, lambda: np.ones(1))
    (cache_directory / "examples" / "notes").mkdir()
    for directory in (cache_directory / "examples").iterdir():
        os.utime(directory, (0, 0))
    view_cache.ArrayCache("examples", "reopened")
    assert [path.stem for path in cache_directory.glob("examples/*/*")] == ["reopened"]
    assert (cache_directory / "examples" / "notes").exists()
