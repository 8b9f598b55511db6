"""Reads a team's YAML file as plain data that is small, shallow and safe to store."""

from __future__ import annotations

import math
import re
import stat
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from sla_triggers.spec.limits import MAX_FILE_BYTES, MAX_FILE_CHARACTERS, MAX_FILE_DEPTH, MAX_FILE_VALUES
from sla_triggers.text.errors import Keys, as_keyword

_NO_BREAK_SPACES = "\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{FIGURE SPACE}"
#: Airflow 3 sends a DAG between its processes as MessagePack, whose integers have 64 bits.
_LARGEST_INTEGER = 2**63 - 1


class YamlFile(NamedTuple):
    content: Any
    #: The nodes from which the content was made, which know their lines. An empty file has none.
    root: yaml.Node | None

    @classmethod
    def read(cls, file: Path) -> YamlFile:
        return _parse(_text_of(file))

    def line_of(self, keys: Keys) -> int | None:
        """Return the line of the innermost of these keys that the file has."""
        lines = self._lines_along(keys)
        is_key_of_an_sla = len(keys) > 2 and keys[0] == "sla" and keys[2] != "sla"
        if is_key_of_an_sla and lines[2] is None and keys[2] in _children_of(self.root):
            lines = self._lines_along(keys[2:])  # The SLA has got this key from the top of the file.
        return next(filter(None, reversed(lines)), None)

    def _lines_along(self, keys: Keys) -> list[int | None]:
        """A key that is not there is passed over, since a list of one can be written as that one value."""
        node = self.root
        lines: list[int | None] = []
        for key in keys:
            label, node = _children_of(node).get(key, (None, node))
            lines.append(label.start_mark.line + 1 if label else None)
        return lines


def _children_of(node: yaml.Node | None) -> dict[str | int, tuple[yaml.Node | None, yaml.Node | None]]:
    """By key or position, return the node at which each child begins, and the node of its value."""
    if isinstance(node, yaml.MappingNode):
        return {as_keyword(key.value): (key, value) for key, value in node.value}
    if isinstance(node, yaml.SequenceNode):
        return {position: (child, child) for position, child in enumerate(node.value)}
    return {}


def _parse(text: str) -> YamlFile:
    """Raises a ``ValueError`` that says what is wrong and on which line."""
    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        return YamlFile(root and loader.construct_document(root), root)
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ValueError(f"Line {line} has the control character U+{error.character:04X}. Remove it.") from None
    except yaml.MarkedYAMLError as error:
        place = f"Line {error.problem_mark.line + 1}" if error.problem_mark else "It"
        problem = ", ".join(filter(None, [error.context, error.problem]))
        fix = "Indent with spaces, and quote text that has *, ! or :"
        if "single document" in problem:
            raise ValueError(
                f"{place} begins a second document. List all SLAs under one `sla:`, or use two files."
            ) from None
        raise ValueError(f"{place} is not valid YAML: {problem}. {fix}.") from None


def _text_of(file: Path) -> str:
    try:
        status = file.stat()
        # Reading a pipe would wait for ever, and Airflow would then drop the whole DAG file.
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("It is not a file. Rename it, or move it away.")
        if status.st_size > MAX_FILE_BYTES:
            raise ValueError(f"It is over {MAX_FILE_BYTES:,} bytes. Use globs and tags, or split it.")
        return file.read_text("utf-8-sig")
    except OSError as error:
        raise ValueError(f"It cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ValueError("It is not saved as UTF-8. Save it as that.") from None


def _refusal_at(mark: Any, problem: str) -> ValueError:
    return ValueError(f"Line {mark.line + 1} {problem}.")


class _Loader(yaml.SafeLoader):
    """A loader that stops at the first value past a limit, and keeps as text what YAML's own rules would misread."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = self._values = self._characters = 0

    def peek(self, index: int = 0) -> str:
        """A no-break space, as copied from a web page, separates as a space does. Inside text it is kept."""
        character: str = self.buffer[self.pointer + index]
        return " " if character in _NO_BREAK_SPACES else character

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        self._depth += 1
        self._check_depth(self._depth, event.start_mark)
        node: Any = super().compose_node(parent, index)
        if isinstance(event, yaml.AliasEvent):
            if node.end_mark is None:  # The anchor's node has not ended yet.
                raise _refusal_at(event.start_mark, f"has the alias *{event.anchor} inside its own anchor. Remove it")
            self._count_alias(node, self._depth, event.start_mark)
        else:
            self._count(node, event.start_mark)
            if isinstance(node, yaml.ScalarNode):
                node.value = _storable_text(node)
            elif isinstance(node, yaml.MappingNode):
                _refuse_repeated_keys(node)
        self._depth -= 1
        return node

    def _check_depth(self, depth: int, mark: Any) -> None:
        if depth > MAX_FILE_DEPTH:
            raise _refusal_at(mark, f"is nested over {MAX_FILE_DEPTH} levels deep. Flatten it")

    def _count(self, node: yaml.Node, mark: Any) -> None:
        self._values += 1
        if isinstance(node, yaml.ScalarNode):
            self._characters += len(node.value)
        fix = "counting each alias in full. Use fewer aliases, or split the file"
        if self._values > MAX_FILE_VALUES:
            raise _refusal_at(mark, f"takes the file over {MAX_FILE_VALUES:,} values, {fix}")
        if self._characters > MAX_FILE_CHARACTERS:
            raise _refusal_at(mark, f"takes the file over {MAX_FILE_CHARACTERS:,} characters, {fix}")

    def _count_alias(self, node: yaml.Node, depth: int, mark: Any) -> None:
        """Count all that an alias stands for, since Airflow's serialiser writes it out at each use."""
        self._check_depth(depth, mark)
        self._count(node, mark)
        if isinstance(node, yaml.SequenceNode):
            for child in node.value:
                self._count_alias(child, depth + 1, mark)
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                self._count_alias(key, depth + 1, mark)
                self._count_alias(value, depth + 1, mark)

    def integer_or_text(self, node: Any) -> Any:
        """YAML would read the time 17:30 as 1050, and the cost centre 0123 as 83."""
        if not re.fullmatch(r"[-+]?(0|[1-9][0-9_]{0,30})", self.construct_scalar(node)):
            return node.value
        number = self.construct_yaml_int(node)
        return number if abs(number) <= _LARGEST_INTEGER else node.value

    def float_or_text(self, node: Any) -> Any:
        """PostgreSQL's JSON has no infinity and no NaN, and YAML would read 1:30.5 as 90.5."""
        if ":" in node.value:
            return node.value
        number = self.construct_yaml_float(node)
        return number if math.isfinite(number) else node.value

    def flag_or_country(self, node: Any) -> Any:
        """YAML would read Norway's code as false."""
        return node.value if node.value == "NO" else self.construct_yaml_bool(node)

    def date_or_text(self, node: Any) -> Any:
        """30 February stays text, so that its refusal can name the key."""
        try:
            return self.construct_yaml_timestamp(node)
        except ValueError:
            return node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.integer_or_text)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.float_or_text)
_Loader.add_constructor("tag:yaml.org,2002:bool", _Loader.flag_or_country)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.date_or_text)


def _storable_text(node: yaml.ScalarNode) -> str:
    """Refuse the escapes that no database takes. JSON writes an emoji as a surrogate pair, which is joined here."""
    text: str = node.value
    if "\0" in text:
        raise _refusal_at(node.start_mark, "has a NUL character. Remove it, or use single quotes")
    try:
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise _refusal_at(node.start_mark, "has half of a surrogate pair. Type the character itself") from None


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    """YAML would keep only the last value of a repeated key."""
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode) and key.value != "<<":
            if key.value in seen:
                fix = "List all SLAs under one" if key.value == "sla" else 'Keep one, or begin a new entry with "- "'
                raise _refusal_at(key.start_mark, f"has the key {key.value!r} a second time. {fix}")
            seen.add(key.value)
