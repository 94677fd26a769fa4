"""Infers the modality (depth, infrared, color, ...) from a topic, track, variable or file name."""

import re
from collections.abc import Iterable

from depthjax.errors import AmbiguousInputError, ArgumentError, InvalidDepthError

_INFRARED_WORDS = {"ir", "infra", "infrared", "nir"}
# A lookalike has the dtype and shape of depth, so only its name can exclude it.
_LOOKALIKE_WORDS = {
    *_INFRARED_WORDS, "confidence", "conf", "amplitude", "intensity", "disparity", "thermal",
}  # fmt: skip
# These may also name an action, as in "put_on_mask", so they only lower a name's priority.
_AUXILIARY_WORDS = {
    "rgb", "rgba", "bgr", "color", "colour", "colormap", "colorized", "colourised", "vis", "viz",
    "mask", "masks", "seg", "segmentation", "labels", "normals", "skeleton", "skeletons", "joints",
    "thumb", "thumbs", "thumbnail", "thumbnails", "preview", "background", "bg", "timestamps",
    "times", "intrinsics", "poses",
}  # fmt: skip
_MODALITY_WORDS = _LOOKALIKE_WORDS | _AUXILIARY_WORDS | {"depth"}
_STOP_WORDS = {
    "frame", "frames", "image", "images", "img", "map", "maps", "data", "raw", "rect", "png",
    "left", "right", "aligned", "masked", "video", "videos", "stream",
}  # fmt: skip
_DEPTH_SUFFIX_WORDS = {
    "s", "m", "mm", "metres", "meters", "array", "stack", "sequence", "registered",
}  # fmt: skip
# The alignment target in a name such as "aligned_depth_to_color" is not its modality.
_ALIGNMENT_PATTERN = re.compile(r"(?<![a-z])to[ _-]?(colou?r|rgb|infra|ir)(?![a-z])", re.IGNORECASE)
_Z_PREFIX_PATTERN = re.compile(r"(?<![a-z])z[ _-]?(?=depth)", re.IGNORECASE)  # as in "z_depth"
_MAX_LISTED_NAME_COUNT = 6


def split_words(name: str) -> list[str]:
    """Returns a name's lowercase words: "depthIR_left2" gives depth, ir and left."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+", name)]


def _find_modality_words(name: str) -> set[str]:
    """Uses the last path component that has any, so "ir_camera/depth" is depth."""
    for component in reversed(_ALIGNMENT_PATTERN.sub("", name).split("/")):
        words = {"depth" if "depth" in word else word for word in split_words(component)}
        if modality_words := words & _MODALITY_WORDS:
            return modality_words
    return set()


def is_depth_name(name: str) -> bool:
    """Returns whether the name mentions depth and no other modality."""
    return _find_modality_words(name) == {"depth"}


def is_depth_lookalike_name(name: str) -> bool:
    """Returns whether the name mentions a modality encoded like depth, such as infrared."""
    return bool(_find_modality_words(name) & _LOOKALIKE_WORDS)


def is_other_modality_name(name: str) -> bool:
    """Returns whether the name mentions any modality other than depth."""
    return bool(_find_modality_words(name) - {"depth"})


def strip_modality(name: str) -> str:
    """Returns the tokens that identify the recording: "s1_depth" and "s1_rgb" both give "s 1"."""
    tokens: list[str] = []
    name = _Z_PREFIX_PATTERN.sub("", _ALIGNMENT_PATTERN.sub("", name))
    for part in re.findall(r"\d+|\D+", name):
        tokens += [part] if part.isdigit() else split_words(part)
    return " ".join(
        token for token in tokens if token not in _STOP_WORDS and not _find_modality_words(token)
    )


def is_bare_modality_name(name: str) -> bool:
    """Returns whether the name states only a modality, as "depth_frames" and "ir2" do."""
    return bool(_find_modality_words(name)) and not split_words(strip_modality(name))


def is_bare_lookalike_name(name: str) -> bool:
    """Returns whether the name states only a modality that is encoded like depth, as "ir2" does."""
    return is_bare_modality_name(name) and is_depth_lookalike_name(name)


def is_infrared_name(name: str) -> bool:
    """Returns whether the name mentions infrared and not depth, or is a bare lookalike name.

    This is stricter than `is_depth_lookalike_name`, for file names such as "low_intensity".
    """
    words = _find_modality_words(name)
    return is_bare_lookalike_name(name) or (bool(words & _INFRARED_WORDS) and "depth" not in words)


def select_depth_name(names: Iterable[str], topic: str, plural_noun: str) -> str:
    """Returns the name that matches `topic`, or else the only one that can be depth.

    Args:
        names: The candidates.
        topic: The requested name, or "". It need not match if there is only one candidate.
        plural_noun: What the names identify, such as "tracks", for error messages.
    """
    names = list(names)
    if matches := [name for name in names if topic and name.strip("/") == topic.strip("/")]:
        return matches[0]
    if topic and len(names) > 1:
        raise ArgumentError(
            f"topic '{topic}' is not among its {plural_noun} ({_format_names(names)})"
        )
    candidates = [name for name in names if not is_depth_lookalike_name(name)]
    if not candidates:
        raise InvalidDepthError(
            f"expected depth, got only infrared or another modality ({_format_names(names)}); "
            "if that is depth, select it with --topic"
        )
    candidates = [name for name in candidates if not is_other_modality_name(name)] or candidates
    depth_names = [name for name in candidates if is_depth_name(name)]
    if any(map(_ends_with_depth, depth_names)):
        candidates = depth_names
    if len(candidates) > 1:
        raise AmbiguousInputError(
            f"several {plural_noun} could be the depth ({_format_names(candidates)}); "
            "keep one, or select one with --topic"
        )
    return candidates[0]


def _ends_with_depth(name: str) -> bool:
    """Returns False for a quantity derived from depth, such as "depth_uncertainty"."""
    tail = re.split("depth", _ALIGNMENT_PATTERN.sub("", name), flags=re.IGNORECASE)[-1]
    tail_words = split_words(re.sub(r"\.\w+$", "", tail))
    return set(tail_words) <= _STOP_WORDS | _DEPTH_SUFFIX_WORDS


def _format_names(names: list[str]) -> str:
    text = ", ".join(sorted(names)[:_MAX_LISTED_NAME_COUNT])
    return f"{text}, ..." if len(names) > _MAX_LISTED_NAME_COUNT else text
