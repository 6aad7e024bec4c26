"""The mutants of a file, and how one takes the place of the real function."""

import difflib
import gc
import re
import textwrap
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType

import libcst
from mutmut.mutation.file_mutation import Mutation, create_mutations

_WORDING = re.compile(r"\w \w")


def _text(node):
    return libcst.Module([]).code_for_node(node)


@dataclass
class Mutant:
    # It has no line number, so that it survives edits elsewhere in the file.
    name: str
    path: Path
    function: str
    line: int
    mutation: Mutation

    def _sources(self):
        real = self.mutation.contained_by_top_level_function
        return _text(real), _text(real.deep_replace(self.mutation.original_node, self.mutation.mutated_node))

    def diff(self):
        lines = difflib.unified_diff(*(source.splitlines() for source in self._sources()), n=0)
        return "\n".join(f"{line[0]} {line[1:].strip()}" for line in list(lines)[2:] if line[0] != "@")

    def code(self):
        """None if it compiles to the same as the real one, as when only a default differs."""
        real, mutated = (self._compile(source) for source in self._sources())
        return None if mutated == real else mutated

    def _compile(self, source):
        owner = self.function.rpartition(".")[0]
        if owner:
            source = f"class {owner}:\n{textwrap.indent(source, ' ')}"
        code = compile(source, self.path, "exec")
        for name in self.function.split("."):
            code = next(
                each for each in code.co_consts if isinstance(each, CodeType) and each.co_name == name
            )
        return code


def loaded_functions():
    """By file and qualified name. Swapping one's `__code__` reaches every table that holds it."""
    functions = (each for each in gc.get_objects() if type(each) is FunctionType)
    ours = (each for each in functions if (each.__module__ or "").startswith("fairlead."))
    return {(Path(each.__code__.co_filename).resolve(), each.__code__.co_qualname): each for each in ours}


def _is_dull(mutation):
    """Wording, or a value that is missing or None, which is for mypy to find."""
    before, after = mutation.original_node, mutation.mutated_node
    if isinstance(before, libcst.Assign | libcst.AnnAssign):
        return True
    if isinstance(before, libcst.Call) and before.func is after.func:
        keywords = [[each for each in call.args if each.keyword] for call in (before, after)]
        return len(keywords[0]) == len(keywords[1])
    return isinstance(before, libcst.BaseString) and _WORDING.search(_text(before))


def mutants_of(path):
    # mutmut leaves out whatever is decorated, which would be every property.
    source = re.sub(r"(?m)^( *)@", r"\1# @", path.read_text())
    # It guards against our own mistakes, so no request can show whether it is there.
    source = source.replace(", strict=True", "")
    module, mutations, *_ = create_mutations(str(path), source)
    owners = {
        method: f"{node.name.value}."
        for node in module.body
        if isinstance(node, libcst.ClassDef)
        for method in node.body.body
    }
    seen = Counter()
    for mutation in mutations:
        node = mutation.contained_by_top_level_function
        if isinstance(node, libcst.FunctionDef) and not _is_dull(mutation):
            function = owners.get(node, "") + node.name.value
            name = f"{path} {function} {_text(mutation.original_node)} {_text(mutation.mutated_node)}"
            seen[name] += 1
            yield Mutant(f"{name} {seen[name]}", path, function, mutation.source_span.start_line, mutation)
