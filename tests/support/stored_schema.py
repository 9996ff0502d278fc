"""A listing of every field that an .nbprof file stores."""

import dataclasses
from enum import Enum
from typing import get_args, get_type_hints

from nbprof.formats.native.schema import column_kind
from nbprof.model.columns import Columns
from nbprof.model.events import Kind
from nbprof.model.recording import Recording


def stored_schema():
    lines = {f"Kind.{kind.name}" for kind in Kind}

    def visit(annotation):
        if dataclasses.is_dataclass(annotation):
            for field in dataclasses.fields(annotation):
                name, hint = (
                    f"{annotation.__name__}.{field.name}",
                    get_type_hints(annotation)[field.name],
                )
                if issubclass(annotation, Columns):
                    lines.add(f"{name}: column of {column_kind(hint)}")
                else:
                    is_required = field.default is field.default_factory is dataclasses.MISSING
                    written = field.type.__name__ if isinstance(field.type, type) else field.type
                    lines.add(f"{name}: {written}{' (required)' if is_required else ''}")
                    visit(hint)
        elif isinstance(annotation, type) and issubclass(annotation, Enum):
            lines.update(f"{annotation.__name__}.{name}" for name in annotation.__members__)
        for argument in get_args(annotation):
            visit(argument)

    visit(Recording)
    return "".join(f"{line}\n" for line in sorted(lines))
