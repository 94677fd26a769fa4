"""`show`, `check` and `stream` never write over an input, or over another program's file."""

import io
import os
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import render_action
from matplotlib.figure import Figure
from PIL import Image
from writers import write_png

from depthjax.cli.main import main
from depthjax.errors import OutputPathError
from depthjax.visualization.image_output import ImageOutput

TAKE = Path("clips/wave/s1")
COMMANDS = {
    "show": ["show", str(TAKE)],
    "check_directory": ["check", "--data=clips"],
    "check_manifest": ["check", "--data=clips.csv"],
}
SUFFIXES = [".png", ".jpg", ".gif", ".pdf", ".svg"]


@pytest.fixture(autouse=True)
def frame_directory(tmp_path, monkeypatch):
    """Writes `TAKE`, whose last frame is a link, with a manifest and links to it."""
    monkeypatch.chdir(tmp_path)
    TAKE.mkdir(parents=True)
    for index, frame in enumerate(render_action("wave", 1)[8:14]):
        write_png(TAKE / f"{index:04}.png", frame)
    (TAKE / "0005.png").rename("target.png")
    (TAKE / "0005.png").symlink_to(tmp_path / "target.png")
    Path("clips.csv").write_text(f"path,label\n{TAKE},wave\n")
    Path("directory_link").symlink_to(TAKE)
    Path("link.png").symlink_to(TAKE / "0001.png")
    Path("manifest_link.png").symlink_to("clips.csv")
    os.link(TAKE / "0002.png", "hard_link.png")


def read_files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_refused(capsys, *arguments):
    expected = read_files()
    assert main(arguments) == 1
    assert "--out" in capsys.readouterr().err
    assert read_files() == expected


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    "output_path",
    [
        f"{TAKE}/0001.png",
        f"{TAKE}/overview.png",
        f"{TAKE}/new/overview.png",
        f"new/../{TAKE}/0001.png",
        "directory_link/0001.png",
        "directory_link/../s1/0009.png",
        "link.png",
        "hard_link.png",
        "target.png",
    ],
)
def test_command_refuses_output_in_input_even_with_overwrite(command, output_path, capsys):
    assert_refused(capsys, *COMMANDS[command], f"--out={output_path}", "--overwrite")


def test_check_refuses_link_to_manifest(capsys):
    assert_refused(capsys, *COMMANDS["check_manifest"], "--out=manifest_link.png", "--overwrite")


@pytest.mark.parametrize("name", ["events.csv", "depth.mp4"])
def test_stream_refuses_output_in_frame_directory(name, capsys):
    assert_refused(capsys, "stream", "--workdir=run", str(TAKE), f"--out={TAKE / name}")


@pytest.mark.parametrize("command", ["show", "check_directory"])
def test_command_replaces_unrelated_file_only_with_overwrite(command, capsys):
    Path("photo.png").write_bytes(encode_image(".png"))
    assert_refused(capsys, *COMMANDS[command], "--out=photo.png")
    main([*COMMANDS[command], "--out=photo.png", "--overwrite"])
    assert Path("photo.png").read_bytes() != encode_image(".png")


@pytest.mark.parametrize(
    ("command", "output_path"), [("show", "out.jpeg"), ("check_directory", "clips/sheet.PNG")]
)
def test_repeated_command_replaces_its_own_output(command, output_path, capsys):
    for _ in range(2):
        main([*COMMANDS[command], f"--out={output_path}"])
        assert f"Wrote {output_path}" in capsys.readouterr().out


def encode_image(suffix):
    buffer = io.BytesIO()
    if suffix == ".gif":
        Image.linear_gradient("L").save(buffer, "GIF")
    else:
        Figure(figsize=(1, 1), facecolor="red").savefig(buffer, format=suffix[1:])
    return buffer.getvalue()


def create_output(suffix, command="show"):
    return ImageOutput(Path(f"a{suffix}"), [], command=command, suffixes=SUFFIXES, overwrite=False)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_signed_image_is_replaceable(suffix):
    create_output(suffix).write_image(encode_image(suffix))
    create_output(suffix).write_image(encode_image(suffix))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_edited_image_is_not_replaceable(suffix):
    create_output(suffix).write_image(encode_image(suffix))
    content = bytearray(Path(f"a{suffix}").read_bytes())
    content[40] ^= 1
    Path(f"a{suffix}").write_bytes(content)
    with pytest.raises(OutputPathError, match="--overwrite"):
        create_output(suffix)


def test_image_of_another_command_is_not_replaceable():
    create_output(".png", "check").write_image(encode_image(".png"))
    with pytest.raises(OutputPathError):
        create_output(".png", "show")


def test_file_that_appears_before_writing_is_preserved():
    output = create_output(".png")
    Path("a.png").write_text("unrelated")
    with pytest.raises(OutputPathError):
        output.write_image(encode_image(".png"))
    assert Path("a.png").read_text() == "unrelated"


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".gif"])
def test_signature_does_not_change_pixels(suffix):
    create_output(suffix).write_image(encode_image(suffix))
    with Image.open(f"a{suffix}") as actual, Image.open(io.BytesIO(encode_image(suffix))) as image:
        np.testing.assert_array_equal(actual, image)


def test_signed_svg_is_well_formed():
    create_output(".svg").write_image(encode_image(".svg"))
    assert ElementTree.parse("a.svg").getroot().tag.endswith("svg")


def test_signed_pdf_has_valid_cross_reference_offset():
    create_output(".pdf").write_image(encode_image(".pdf"))
    content = Path("a.pdf").read_bytes()
    keyword, offset, _ = content.split()[-3:]
    assert keyword == b"startxref"
    assert content[int(offset) :].startswith(b"xref")
