"""Manifests: text dialects, workbooks, invalid rows, and segments of recordings."""

import csv
import datetime
import unicodedata

import numpy as np
import openpyxl
import pytest
from helpers import make_tiny_clip
from writers import write_video

from depthjax.datasets import reading, segments
from depthjax.datasets.check import check_dataset
from depthjax.datasets.clip_set import ClipSet
from depthjax.datasets.entries import Entry
from depthjax.datasets.manifest import read_manifest
from depthjax.errors import EmptyClipError, ManifestError, TimestampError
from depthjax.io.spreadsheets import read_table

MANIFEST = "path,label,subject,split\nclips/é.npy,Café,1,train\nclips/b.npy,wave,2,test\n"
WORKBOOK_ROWS = [
    [int(cell) if cell.isdigit() else cell for cell in row]
    for row in csv.reader(MANIFEST.splitlines())
]
RECORDING = make_tiny_clip(0, 60)  # two seconds as a video


def replace_header(header):
    return MANIFEST.replace("path,label,subject,split", header)


def get_expected_entries(directory):
    return [
        Entry(directory / "clips/é.npy", "clips/é.npy", "Café", "1", "train"),
        Entry(directory / "clips/b.npy", "clips/b.npy", "wave", "2", "test"),
    ]


def write_manifest(directory, content):
    path = directory / "m.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_workbook(directory, *sheets):
    workbook = openpyxl.Workbook()
    for rows in sheets:
        sheet = workbook.create_sheet()
        for row in rows:
            sheet.append(row)
    workbook.save(directory / "m.xlsx")
    return directory / "m.xlsx"


@pytest.mark.parametrize(
    "content",
    [
        MANIFEST.replace(",", ";"),
        MANIFEST.replace(",", "\t"),
        MANIFEST.replace(",", " , "),
        "\ufeff" + MANIFEST.replace("\n", "\r\n"),
        MANIFEST.replace("\n", "\r"),
        "sep=;\nTitle;;;\n\n" + MANIFEST.replace(",", ";").replace("\n", "\n;;;\n"),
        replace_header("Path,LABEL,Subject,Split").replace("test", "Test"),
        replace_header("file,class,person,set"),
        replace_header("File name,Action,subject_id,purpose"),
        MANIFEST.replace("/", "\\"),
        MANIFEST.replace(",1,", ",P01,").replace(",2,", ",2.0,"),
        unicodedata.normalize("NFD", MANIFEST),
        MANIFEST.encode("cp1252"),
        MANIFEST.replace(",", "\t").encode("utf-16"),
    ],
)
def test_dialects_yield_equal_entries(tmp_path, content):
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips" / "é.npy").touch()
    assert read_manifest(write_manifest(tmp_path, content)) == get_expected_entries(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize(
    "label", ["größe", "señal", "où ça", "œil \u2013 5 €", "é", "på", "ÄÖ", "€", "ÅÄÖ", "°±§"]
)
def test_non_ascii_label_is_decoded(tmp_path, encoding, label):
    for padding in ("", "\n"):  # an even number of bytes could be detected as UTF-16
        path = write_manifest(tmp_path, f"path,label\na,{label}\n{padding}".encode(encoding))
        assert read_manifest(path)[0].label == label


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_every_windows_1252_character_is_decoded(tmp_path, encoding):
    for character in bytes(range(0x80, 0x100)).decode("cp1252", errors="ignore"):
        path = write_manifest(tmp_path, f"path,label\na,<{character * 3}>\n".encode(encoding))
        assert read_table(path, bool).rows == [(2, ["a", f"<{character * 3}>"])]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_non_ascii_label_is_decoded_at_end_of_long_file(tmp_path, encoding):
    text = "path,label\n" + "a,wave\n" * 2000 + "b,€\n"
    assert read_manifest(write_manifest(tmp_path, text.encode(encoding)))[-1].label == "€"


@pytest.mark.parametrize(
    ("notes", "line_number"),
    [
        pytest.param(['"slow', "", "", ""], 2, id="never_closed"),
        pytest.param(["", "", "", '"slow'], 5, id="last_line"),
        pytest.param(["", '"slow', "", 'said "go" twice'], 3, id="closed_inside_later_cell"),
        pytest.param(['"slow', "", '"fast"', ""], 2, id="closed_by_later_quoted_cell"),
        pytest.param(['"slow', 'step of 5"', "", ""], 2, id="closed_at_end_of_next_row"),
        pytest.param(["slow", '"', '"', ""], 3, id="ditto_marks"),
        pytest.param(['"slow', "x" * 100_000, "x" * 100_000, ""], 2, id="past_field_limit"),
    ],
)
@pytest.mark.parametrize("template", ["{0},label,{1}", "{1};{0};label", "{0}\t{1}\tlabel"])
def test_unclosed_quote_is_rejected_with_its_line(tmp_path, template, notes, line_number):
    rows = [("path", "notes"), *enumerate(notes)]
    text = "\n".join(template.format(*row) for row in rows)
    with pytest.raises(ManifestError, match=f'line {line_number}: .*"'):
        read_manifest(write_manifest(tmp_path, text))


@pytest.mark.parametrize("note", ['"slow,\nthen fast"', 'step of 5"', '"go" twice', '"a ""b"""'])
def test_valid_quotes_keep_every_row(tmp_path, note):
    path = write_manifest(tmp_path, f"path,label,notes\na,x,{note}\nb,y,{note}")
    assert [entry.name for entry in read_manifest(path)] == ["a", "b"]


def write_formatted_end(directory, value, number_format):
    workbook = openpyxl.Workbook()
    workbook.active.append(["path", "label", "start", "end"])
    workbook.active.append(["a", "wave", 0, value])
    workbook.active["D2"].number_format = number_format
    workbook.save(directory / "m.xlsx")
    return directory / "m.xlsx"


@pytest.mark.parametrize(
    ("value", "number_format", "expected_seconds"),
    [
        (datetime.time(0, 5), "h:mm", 5),
        (datetime.time(1, 30), "hh:mm;@", 90),
        (datetime.time(0, 5), "[$-409]h:mm", 5),
        (datetime.timedelta(hours=25, minutes=30), "[h]:mm", 1530),
        (datetime.time(0, 0, 5), "mm:ss", 5),
        (datetime.time(0, 5), "mm:ss", 300),
        (datetime.time(0, 1, 1, 500_000), "mm:ss.0", 61.5),
        (datetime.time(0, 0, 10), "h:mm:ss", 10),
        (datetime.timedelta(seconds=3700), "[mm]:ss", 3700),
        (datetime.timedelta(seconds=65), "[h]:mm:ss", 65),
    ],
)
def test_workbook_time_is_read_as_displayed(tmp_path, value, number_format, expected_seconds):
    (entry,) = read_manifest(write_formatted_end(tmp_path, value, number_format))
    assert entry.segment.end == expected_seconds


@pytest.mark.parametrize(
    ("value", "number_format"),
    [
        (datetime.time(0, 5, 30), "h:mm"),
        (datetime.time(1, 30), "mm:ss"),
        (datetime.time(0, 5), "h:mm AM/PM"),
        (datetime.datetime(2024, 5, 1), "d-mmm"),
        (130, r"0\:00"),
    ],
)
def test_workbook_time_that_displays_another_value_is_rejected(tmp_path, value, number_format):
    with pytest.raises(ManifestError, match=r"line 2.*'end'"):
        read_manifest(write_formatted_end(tmp_path, value, number_format))


def test_workbook_table_is_found_below_title_in_later_sheet(tmp_path):
    path = write_workbook(tmp_path, [["notes"]], [["Title"], [], *WORKBOOK_ROWS])
    assert read_manifest(path) == get_expected_entries(tmp_path)


def test_workbook_number_and_time_cells_are_parsed(tmp_path):
    rows = [["path", "label", "start", "end"], ["a", 7.0, 1.5, datetime.time(0, 1, 2)]]
    (entry,) = read_manifest(write_workbook(tmp_path, rows))
    assert (entry.label, entry.segment.start, entry.segment.end) == ("7", 1.5, 62)


def test_workbook_with_two_tables_is_rejected(tmp_path):
    with pytest.raises(ManifestError, match="Sheet1, Sheet2"):
        read_manifest(write_workbook(tmp_path, WORKBOOK_ROWS, WORKBOOK_ROWS))


@pytest.mark.parametrize("end", ["1,250.5", "1.250,5", "1 250,5", "20:50.5", "1250.5 s"])
def test_time_formats_are_parsed(tmp_path, end):
    (entry,) = read_manifest(write_manifest(tmp_path, f"path;label;start;end\na;b;0;{end}\n"))
    assert entry.segment.end == 1250.5


def test_numeric_set_column_is_ignored(tmp_path):
    entries = read_manifest(write_manifest(tmp_path, "path,label,set\na,x,1\nb,y,2\n"))
    assert {(entry.subject, entry.split) for entry in entries} == {("", "")}


def test_label_spellings_are_unified(tmp_path):
    entries = read_manifest(write_manifest(tmp_path, "path,label\na,side kick\nb,Side_kick\n"))
    assert [entry.label for entry in entries] == ["side kick", "side kick"]


def test_interval_with_empty_label_is_skipped_with_warning(tmp_path, caplog):
    text = "path,label,subject,start,end\na,,,0,1\na,wave,s1,1,2\n"
    assert [entry.label for entry in read_manifest(write_manifest(tmp_path, text))] == ["wave"]
    assert "line 2" in caplog.text


@pytest.mark.parametrize(
    ("text", "reported_values"),
    [
        pytest.param("a,b\nc,d\n", "'path'.*'label'", id="no_header"),
        pytest.param("path,label\n", r"m\.csv", id="no_rows"),
        pytest.param("path,label\na,\n", "line 2.*'label'", id="empty_label"),
        pytest.param("path,label,start,end\na,,0,1\n", "no labeled.*'label'", id="only_unlabeled"),
        pytest.param("```\npath,label\na,b\n```", "line 4.*'```'", id="code_fence"),
        pytest.param("path,label\na,#N/A\n", "line 2.*'label'.*#N/A", id="error_value"),
        pytest.param("path,label\na,sit, then stand\n", "line 2.*2.*3", id="extra_cell"),
        pytest.param("path,label,split\na,b,dev\n", "'split'.*'dev'", id="unknown_split"),
        pytest.param(
            "path,label,person,user\na,b,1,2\n",
            "'subject'.*'person'.*'user'",
            id="two_subject_columns",
        ),
        pytest.param("path,label,is_train\na,b,1\n", "'istrain'", id="boolean_split"),
        pytest.param(
            "path,label\na,b\na,c\n",
            "line 3.*'c'.*'b'.*line 2",
            id="conflicting_labels",
        ),
        pytest.param("path,label,start,end\na,b,2,1\n", "line 2.*2 to 1", id="end_before_start"),
        pytest.param("path,label,start,end\na,b,,1\n", "line 2.*'start'", id="empty_start"),
        pytest.param("path,label,start,end\na,b,-1,1\n", "'start'.*'-1'", id="negative_start"),
        pytest.param(
            'path,label,start,end\na,b,0,"1,234"\n', r"'end'.*1\.234.*1234", id="ambiguous_comma"
        ),
        pytest.param(
            "path,label,start_frame,end\na,b,0,1\n", "'start_frame'.*'end'", id="mixed_units"
        ),
        pytest.param(
            "path,label,start_frame\na,b,1.5\n", r"'start_frame'.*'1\.5'", id="fractional_frame"
        ),
    ],
)
def test_invalid_manifest_is_rejected(tmp_path, text, reported_values):
    with pytest.raises(ManifestError, match=reported_values):
        read_manifest(write_manifest(tmp_path, text))


@pytest.mark.parametrize(
    "text",
    [
        "path,label,split,start,end\nr.mkv,a,test,1.0,2\nr.mkv,b,train,0.1,0.5\nr.mkv,c,test,0,1.2",
        "path;label;split;Start (s);End (s)\nr.mkv;a;test;1;2\nr.mkv;b;train;0,1;0:00,5\n"
        "r.mkv;c;test;0;1,2",
        "path,label,split,start_frame,end_frame\nr.mkv,a,test,30,60\nr.mkv,b,train,3,15\n"
        "r.mkv,c,test,0,36",
    ],
)
def test_segments_are_extracted_in_one_pass(tmp_path, monkeypatch, text):
    write_video(tmp_path / "r.mkv", RECORDING)
    monkeypatch.setenv("DEPTHJAX_CACHE", str(tmp_path / "cache"))
    opened_sources = []
    open_source = segments.open_source

    def record_and_open(source):
        opened_sources.append(source)
        return open_source(source)

    monkeypatch.setattr(segments, "open_source", record_and_open)

    clip_set = ClipSet(source=str(write_manifest(tmp_path, text)))

    assert len(opened_sources) == 1
    expected = {"a": RECORDING[30:], "b": RECORDING[3:15], "c": RECORDING[:36]}
    assert sorted(clip.label for clip in clip_set.clips) == list(expected)
    for clip in clip_set.clips:
        np.testing.assert_array_equal(clip_set.read(clip).depth, expected[clip.label])
        assert clip_set.get_frame_rate(clip) == pytest.approx(30, abs=0.1)


def test_each_invalid_segment_is_reported(tmp_path):
    write_video(tmp_path / "r.mkv", RECORDING)
    np.save(tmp_path / "r.npy", RECORDING[:10])
    expected_types = {
        "r.mkv,a,0,30,": ManifestError,  # ends after the recording
        "r.mkv,a,5,6,": ManifestError,  # starts after the recording
        "r.mkv,a,0.01,0.02,": EmptyClipError,  # between two frames
        "r.npy,a,0,1,": TimestampError,  # no timestamps and no fps
        "r.npy,a,0,1,5": type(None),  # valid
    }
    path = write_manifest(tmp_path, "\n".join(["path,label,start,end,fps", *expected_types]))

    results = reading.read_entries(read_manifest(path), lambda entry, clip: None)

    errors = [error for _, error in results]
    assert [type(error) for error in errors] == list(expected_types.values())
    assert all("2.0 seconds" in str(error) for error in errors[:2])
    assert check_dataset("", str(path)).problems == [str(error) for error in errors[:4]]
