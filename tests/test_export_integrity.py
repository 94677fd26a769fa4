"""An export that is replaced or edited gives one consistent model, or an error."""

import json
import shutil
from unittest import mock

import pytest
from helpers import ROOT, render_action

import depthjax
from depthjax.errors import DamagedFileError
from depthjax.inference import exported_run

FORMAT_1_EXPORT = ROOT / "tests/data/format_2/export"
EDITS = {
    "reordered_classes": lambda fields: fields["classes"].insert(0, fields["classes"].pop(1)),
    "renamed_class": lambda fields: fields["classes"].__setitem__(0, "other"),
    "added_class": lambda fields: fields["classes"].append("other"),
    "removed_class": lambda fields: fields["classes"].pop(),
    "removed_output": lambda fields: fields["outputs"].pop(),
    "step": lambda fields: fields["progress"].update(step=1),
    "view_size": lambda fields: fields["views"]["joints"].update(frames=5),
    "removed_view": lambda fields: fields["views"].pop("joints"),
    "unlisted_calibration": lambda fields: fields["files"].pop("calibration.safetensors"),
    "unlisted_graph": lambda fields: fields["files"].pop("pose.onnx"),
}
FORMAT_2_EDITS = {
    "body": lambda fields: fields["config"]["data"].update(body="no"),
    "removed_checksum": lambda fields: fields.pop("checksum"),
    "version_1": lambda fields: fields.update(format_version=1),
    "version_1_without_checksum": lambda fields: (
        fields.update(format_version=1),
        fields.pop("checksum"),
    ),
}


def copy_edited_export(source, tmp_path, edit_fields):
    directory = shutil.copytree(source, tmp_path / "export")
    fields = json.loads((directory / "export.json").read_text())
    edit_fields(fields)
    (directory / "export.json").write_text(json.dumps(fields))
    return directory


@pytest.mark.parametrize("edit_name", EDITS | FORMAT_2_EDITS)
def test_load_rejects_edited_metadata(exported, tmp_path, edit_name):
    directory = copy_edited_export(exported, tmp_path, (EDITS | FORMAT_2_EDITS)[edit_name])
    with pytest.raises(DamagedFileError, match=r"export\.json"):
        depthjax.load(directory)


@pytest.mark.parametrize("edit_name", EDITS)
def test_load_rejects_inconsistent_format_1_metadata(tmp_path, edit_name):
    with pytest.raises(DamagedFileError, match=r"export\.json"):
        depthjax.load(copy_edited_export(FORMAT_1_EXPORT, tmp_path, EDITS[edit_name]))


def test_load_accepts_reformatted_metadata(exported, tmp_path):
    directory = copy_edited_export(exported, tmp_path, lambda fields: None)
    assert depthjax.load(directory).classes == depthjax.load(exported).classes


@pytest.mark.parametrize("is_deleted", [False, True])
def test_loaded_export_is_independent_of_its_directory(exported, tmp_path, is_deleted):
    directory = shutil.copytree(exported, tmp_path / "export")
    recognizer = depthjax.load(directory)
    if is_deleted:
        shutil.rmtree(directory)
    else:
        shutil.copytree(FORMAT_1_EXPORT, directory, dirs_exist_ok=True)
    clip = render_action("kick", 7)
    assert recognizer.predict(clip) == depthjax.load(exported).predict(clip)


def test_load_rejects_export_that_is_replaced_while_loading(exported, tmp_path):
    directory = shutil.copytree(exported, tmp_path / "export")
    read_classifier = exported_run.read_open_set_classifier

    def replace_export(*arguments):
        shutil.copytree(FORMAT_1_EXPORT, directory, dirs_exist_ok=True)
        return read_classifier(*arguments)

    patch = mock.patch.object(exported_run, "read_open_set_classifier", replace_export)
    with patch, pytest.raises(DamagedFileError, match="replaced"):
        depthjax.load(directory)
