"""Reads the tensors in a `torch.save` file without PyTorch and without unpickling it.

The pickle is only disassembled: its opcodes build plain lists, dictionaries and records of the
calls that it specifies. Nothing that it names is imported or called.
"""

import pickletools
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from depthjax.errors import UnsupportedFormatError
from depthjax.io import validation

_DTYPES_BY_STORAGE_TYPE = {
    "FloatStorage": "<f4", "DoubleStorage": "<f8", "HalfStorage": "<f2", "LongStorage": "<i8",
    "IntStorage": "<i4", "ByteStorage": "u1", "BoolStorage": "u1",
}  # fmt: skip
_CONSTANTS_BY_OPCODE = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


@dataclass(eq=False)
class _RecordedCall:
    """A function call that the pickle specifies, and that is never executed."""

    function: Any
    arguments: tuple[Any, ...]


def read_torch_file(path: Path) -> dict[str, np.ndarray]:
    """Returns the tensors in the file's "state_dict" entry, or else those at its top level."""
    contents, storages = (
        _read_zip_format(path) if zipfile.is_zipfile(path) else _read_legacy_format(path)
    )
    if not isinstance(contents, dict):
        raise UnsupportedFormatError(
            f"the top level must be a dictionary of tensors, got {type(contents).__name__}"
        )
    state_dict = contents.get("state_dict", contents)
    return {name: _rebuild_array(name, call, storages) for name, call in state_dict.items()}


def _read_zip_format(path: Path) -> tuple[Any, dict[str, bytes]]:
    with zipfile.ZipFile(path) as archive:
        validation.check_byte_count([sum(member.file_size for member in archive.infolist())], 1)
        names = archive.namelist()
        with archive.open(next(name for name in names if name.endswith("data.pkl"))) as file:
            contents = _disassemble_pickle(file, {})
        return contents, {Path(name).name: archive.read(name) for name in names if "/data/" in name}


def _read_legacy_format(path: Path) -> tuple[Any, dict[str, bytes]]:
    """Reads the format before PyTorch 1.6: five pickles, then each storage with its length."""
    dtypes: dict[str, np.dtype] = {}
    with path.open("rb") as file:
        _magic, _version, _system, contents, keys = (
            _disassemble_pickle(file, dtypes) for _ in range(5)
        )
        storages = {}
        for key in keys:
            element_count = int.from_bytes(file.read(8), "little")
            validation.check_byte_count([element_count], dtypes[key].itemsize)
            storages[key] = file.read(element_count * dtypes[key].itemsize)
    return contents, storages


def _rebuild_array(name: str, call: Any, storages: dict[str, bytes]) -> np.ndarray:
    if isinstance(call, _RecordedCall) and call.function == "_rebuild_parameter":
        call = call.arguments[0]
    if not (
        isinstance(call, _RecordedCall)
        and call.function in ("_rebuild_tensor", "_rebuild_tensor_v2")
    ):
        raise UnsupportedFormatError(f"the entry {name} must be a tensor")
    (key, dtype), offset, shape, strides = call.arguments[:4]
    validation.check_byte_count(shape, dtype.itemsize)
    byte_strides = [stride * dtype.itemsize for stride in strides]
    # The constructor checks that the view is within the storage.
    return np.ndarray(shape, dtype, storages[key], offset * dtype.itemsize, byte_strides)


def _disassemble_pickle(file: IO[bytes], dtypes: dict[str, np.dtype]) -> Any:
    """Returns the value of the next pickle in `file`, and adds its storages to `dtypes`."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def pop_items(count: int | None = None) -> list[Any]:
        start = marks.pop() if count is None else len(stack) - count
        items = stack[start:]
        del stack[start:]
        return items

    for opcode, argument, _ in pickletools.genops(file):
        match opcode.name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                marks.append(len(stack))
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "GLOBAL":
                stack.append(str(argument).split()[-1])
            case "STACK_GLOBAL":
                stack.append(pop_items(2)[1])
            case "EMPTY_DICT":
                stack.append({})
            case "EMPTY_LIST":
                stack.append([])
            case "TUPLE":
                stack.append(tuple(pop_items()))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(pop_items(int(opcode.name[-1]))))
            case "APPEND" | "APPENDS":
                items = pop_items(1 if opcode.name == "APPEND" else None)
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = pop_items(2 if opcode.name == "SETITEM" else None)
                stack[-1].update(zip(items[::2], items[1::2], strict=True))
            case "REDUCE" | "NEWOBJ":
                function, arguments = pop_items(2)
                is_mapping = function in ("OrderedDict", "defaultdict")
                pairs = arguments[0] if arguments and isinstance(arguments[0], list) else ()
                stack.append(dict(pairs) if is_mapping else _RecordedCall(function, arguments))
            case "BUILD":
                pop_items(1)
            case "BINPERSID":
                _, storage_type, key = stack.pop()[:3]
                if storage_type not in _DTYPES_BY_STORAGE_TYPE:
                    raise UnsupportedFormatError(
                        f"the storage type must be one of {', '.join(_DTYPES_BY_STORAGE_TYPE)}, "
                        f"got {storage_type}"
                    )
                dtypes[key] = np.dtype(_DTYPES_BY_STORAGE_TYPE[storage_type])
                stack.append((key, dtypes[key]))
            case name if name in _CONSTANTS_BY_OPCODE:
                stack.append(_CONSTANTS_BY_OPCODE[name])
            case _ if argument is not None and not opcode.stack_before:
                stack.append(argument)  # a number, a string or bytes
            case name:
                raise UnsupportedFormatError(
                    f"the pickle opcode {name} is not supported in weight files"
                )
    return stack.pop()
