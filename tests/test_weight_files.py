import pickle
from pathlib import Path

import numpy as np
import pytest

from depthjax.errors import UnsupportedFormatError, WeightsError
from depthjax.models.converters.weight_files import read_weights


@pytest.mark.parametrize("name", ["torch_zip.pth", "torch_legacy.pth"])
def test_reader_loads_files_saved_by_pytorch(name):
    tensors = read_weights(str(Path(__file__).parent / "data" / name))
    expected = np.arange(24).reshape(2, 3, 4)
    np.testing.assert_array_equal(tensors["module.conv1.weight"], expected)
    np.testing.assert_array_equal(tensors["module.view"], expected[1].T)
    assert tensors["module.bn1.num_batches_tracked"] == 7


def test_reader_does_not_execute_pickled_code(tmp_path):
    marker_path = tmp_path / "executed"

    class FileCreator:
        def __reduce__(self):
            return open, (str(marker_path), "w")

    records = [0, 0, {}, {"state_dict": {"conv1.weight": FileCreator()}}, []]
    weights_path = tmp_path / "weights.pth"
    weights_path.write_bytes(b"".join(pickle.dumps(record, 2) for record in records))
    with pytest.raises(UnsupportedFormatError, match=r"conv1\.weight"):
        read_weights(str(weights_path))
    assert not marker_path.exists()


@pytest.mark.parametrize(
    ("source", "revision"),
    [
        ("timm/densenet121.tv_in1k", "f0d0f2698a02cb133b09d48396db6e1e46fe9f3b"),
        ("timm/densenet121.tv_in1k@v2", "v2"),
    ],
)
def test_failed_download_reports_root_cause_and_pinned_revision(source, revision, monkeypatch):
    def fail_download(name, file_name, revision):
        raise OSError("check your connection") from PermissionError(f"403 at {name} {revision}")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail_download)
    with pytest.raises(WeightsError, match=f"403 at timm/densenet121.tv_in1k {revision}"):
        read_weights(source)
