"""Time columns of manifests: those that are read, rejected or ignored, and BORIS's export."""

import math

import pytest

from depthjax.datasets.entries import Segment
from depthjax.datasets.manifest import read_manifest
from depthjax.errors import ManifestError

BORIS_7_HEADER = (
    "Observation id,Observation date,Description,Media file,Total length,FPS,Subject,Behavior,"
    "Behavioral category,Modifiers,Behavior type,Start (s),Stop (s),Duration (s),Comment start,"
    "Comment stop"
)
BORIS_8_HEADER = (
    "Observation id,Observation date,Description,Observation type,Source,Time offset (s),"
    "Coding duration,Media duration (s),FPS (frame/s),Subject,"
    "Observation duration by subject by observation,Behavior,Behavioral category,Behavior type,"
    "Start (s),Stop (s),Duration (s),Media file name,Image index start,Image index stop,"
    "Image file path start,Image file path stop,Comment start,Comment stop"
)


@pytest.fixture
def read_lines(tmp_path):
    def write_and_read(*lines):
        (tmp_path / "m.csv").write_text("\n".join(lines), encoding="utf-8")
        return read_manifest(tmp_path / "m.csv")

    return write_and_read


@pytest.fixture
def read_segment(read_lines):
    return lambda titles, cells: read_lines(f"path,label,{titles}", f"a,wave,{cells}")[0].segment


def format_boris_7_row(path, start, stop):
    return f"o1,2024-05-01 10:00:00,,{path},30.0,25.0,anna,wave,,,STATE,{start},{stop},1.0,,"


def format_boris_8_row(path, start, stop, *, event_type="STATE", offset="0.0", subject="anna"):
    return (
        f"o1,2024-05-01 10:00:00,,Media file,player #1:a.mkv;b.mkv|player #2:c.mkv,{offset},12.000,"
        f"10.100;20.000|30.100,25.000;30.000|15.000,{subject},3.5,wave,Not defined,{event_type},"
        f"{start},{stop},NA,{path},25,50,NA,NA,,"
    )


@pytest.mark.parametrize(
    ("titles", "cells"),
    [
        ("onset,offset", "1.5,4"),
        ("onset,duration", "1.5,2.5"),
        ("start,finish", "1.5,4"),
        ("from,to", "1.5,4"),
        ("t_start,t_end", "1.5,4"),
        ("TimeStart,TimeStop", "1.5,4"),
        ("action_start_sec,action_end_sec", "1.5,4"),
        ("start,length", "1.5,2.5"),
        ("Start (mm:ss),End (mm:ss)", "0:01.5,0:04"),
        ("onset_ms,offset_ms", "1500,4000"),
        ("start_ms,duration_ms", "1500,2500"),
        ("start,end,num_frames", "1.5,4,900"),
        ("start,end,start_time,reaction_time", "1.5,4,2024-05-01 10:00,0.3"),
        ("Begin Time - ss.msec,End Time - ss.msec", "1.500,4.000"),
        ("Begin Time - msec,Duration - msec", "1500,2500"),
        (
            "Begin Time - hh:mm:ss.ms,Begin Time - ss.msec,Begin Time - msec,Begin Time - PAL,"
            "End Time - hh:mm:ss.ms,End Time - ss.msec,End Time - msec,End Time - PAL,"
            "Duration - hh:mm:ss.ms,Duration - ss.msec",
            "00:00:01.500,1.5,1500,00:00:01:12,00:00:04.000,4.0,4000,00:00:04:00,00:00:02.500,2.5",
        ),
    ],
)
def test_times_are_read(read_segment, titles, cells):
    assert read_segment(titles, cells) == Segment(1.5, 4, is_in_frames=False)


@pytest.mark.parametrize(
    ("titles", "cells"),
    [
        ("start_frame,num_frames", "10,30"),
        ("start_frame,frame_count", "10,30"),
        ("start_frame,Duration (frames)", "10,30"),
        ("Start (frames),End (frames)", "10,40"),
        ("frame_from,frame_to", "10,40"),
        ("first_frame,last_frame", "10,39"),
        ("start_frame,end_frame,duration", "10,40,1"),
        ("start,end,start_frame,end_frame", "0.33,1.33,10,40"),
    ],
)
def test_frames_are_read(read_segment, titles, cells):
    assert read_segment(titles, cells) == Segment(10, 40, is_in_frames=True)


def test_start_without_end_column_extends_to_end_of_recording(read_segment):
    assert read_segment("Start (frames)", "10") == Segment(10, math.inf, is_in_frames=True)


def test_frame_count_without_start_column_begins_at_first_frame(read_segment):
    assert read_segment("num_frames", "30") == Segment(0, 30, is_in_frames=True)


@pytest.mark.parametrize(
    ("titles", "cells", "reported_title"),
    [
        ("start_frame,duration", "10,30", "duration"),
        ("start_ms,duration", "1500,2500", "duration"),
        ("start,num_frames", "1.5,30", "num_frames"),
        ("start,duration", "1.5,", "duration"),
        ("duration", "3", "duration"),
        ("end,duration", "4,3", "duration"),
        ("offset,duration", "1,3", "offset"),
        ("start,end,Time offset (s)", "1,3,0.5", "Time offset"),
        ("start_min,start_sec,end_min,end_sec", "1,5,1,9", "start_min"),
        ("start_s,start_ms,end_s", "1,500,3", "start_ms"),
        ("Start (mm.ss),End (mm.ss)", "1.30,1.45", "Start"),
        ("start_frame,end_frame", "0:05,0:09", "start_frame"),
        ("start_index,end_index", "10,40", "start_index"),
        ("Begin Time - PAL,End Time - PAL", "00:00:01:12,00:00:04:00", "Begin Time"),
        ("started_at,ended_at", "2024-05-01 10:00:01,2024-05-01 10:00:04", "started_at"),
        ("t0,t1", "1,3", "t0"),
        ("in,out", "1,3", "in"),
        ("first,last", "1,3", "first"),
        ("start,Ende", "1,3", "Ende"),
        ("start,Schluss", "1,3", "Schluss"),
        ("Start (frames at 30 fps),End (frames at 30 fps)", "10,40", "Start"),
        ("Début,Fin", "1,3", "Début"),
        ("time", "1.5", "time"),
        ("frame", "15", "frame"),
        ("interval", "1.5-4", "interval"),
        ("a,b", "0:01,0:04", "a"),
    ],
)
def test_ambiguous_time_is_rejected(read_segment, titles, cells, reported_title):
    with pytest.raises(ManifestError, match=f"line 2.*'{reported_title}"):
        read_segment(titles, cells)


@pytest.mark.parametrize(
    ("titles", "cells"),
    [
        ("date,notes,confidence,track", "2024-05-01,0:05,0.93,2"),
        ("recorded_at", "2024-05-01T10:00:00"),
        ("recorded_at,time_of_day", "10:00:00,10:00"),
        ("timestamp,upload_time", "1714557600,2024-05-01 10:00"),
        ("from,to", "door,chair"),
        ("frame_width,distance_to_camera,age_range,take,segment", "640,2.5,20-30,1,2"),
        ("gender,attended,session,start_pose", "1,1,2,standing"),
        ("start_date,start_x", "2024-05-01,120"),
        ("note_duration", "3"),
    ],
)
def test_unrelated_columns_are_ignored(read_segment, titles, cells):
    assert read_segment(titles, cells) is None


def test_boris_7_export_is_read(read_lines):
    (entry,) = read_lines(BORIS_7_HEADER, format_boris_7_row("a.mkv", "1.500", "4.000"))
    assert (entry.path.name, entry.label, entry.subject) == ("a.mkv", "wave", "anna")
    assert entry.segment == Segment(1.5, 4, is_in_frames=False, fps=25)


def test_boris_times_are_relative_to_each_media_file(read_lines):
    rows = [format_boris_8_row("a.mkv", 1.5, 4), format_boris_8_row("b.mkv", 11.6, 14.1)]
    assert [(entry.path.name, entry.segment) for entry in read_lines(BORIS_8_HEADER, *rows)] == [
        ("a.mkv", Segment(1.5, 4, is_in_frames=False, fps=25)),
        ("b.mkv", Segment(1.5, 4, is_in_frames=False, fps=30)),
    ]


def test_boris_event_without_focal_subject_has_no_subject(read_lines):
    row = format_boris_8_row("a.mkv", 1, 2, subject="No focal subject")
    assert read_lines(BORIS_8_HEADER, row)[0].subject == ""


@pytest.mark.parametrize(
    ("row", "reported_values"),
    [
        (format_boris_8_row("a.mkv", 1, 1, event_type="POINT"), "STATE.*POINT"),
        (format_boris_8_row("a.mkv", 9, 12), r"0 to 10\.1.*9 to 12"),
        (format_boris_8_row("a.mkv", 3, 4, offset="-2.0"), r"Time offset.*-2\.0"),
        (format_boris_8_row("NA", 3, 4), "media file.*'NA'"),
    ],
)
def test_boris_event_without_segment_in_one_file_is_rejected(read_lines, row, reported_values):
    with pytest.raises(ManifestError, match=f"line 2.*{reported_values}"):
        read_lines(BORIS_8_HEADER, row)


def test_boris_playlist_without_media_durations_is_rejected(read_lines):
    rows = [format_boris_7_row("a.mkv", 1, 2), format_boris_7_row("b.mkv", 11, 12)]
    with pytest.raises(ManifestError, match=r"line 3.*a\.mkv and b\.mkv"):
        read_lines(BORIS_7_HEADER, *rows)
