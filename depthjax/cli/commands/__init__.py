"""One module per command. Each defers its heavy imports to `run`, to keep start-up fast.

A module's docstring is the command's help text. `define_flags` defines its flags,
`ACCEPTED_ARGUMENTS` lists
the other kinds of argument that it accepts, and `run` returns its exit status, or None for success.
"""

from depthjax.cli.commands import (
    build,
    check,
    evaluate,
    export,
    predict,
    record,
    reproduce,
    show,
    stream,
    teach,
    train,
    train_body,
)

COMMANDS = {
    "train": train,
    "teach": teach,
    "eval": evaluate,
    "predict": predict,
    "stream": stream,
    "export": export,
    "record": record,
    "build": build,
    "check": check,
    "show": show,
    "reproduce": reproduce,
    "train_body": train_body,
}
