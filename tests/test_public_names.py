"""An editor shows a real signature and a docstring for every public name."""

import ast
import importlib
import inspect
import re
from pathlib import Path

import pytest

import tvm_ext
from tvm_ext.system.installed import HOST_NAME

MODULES = ["tvm_ext", "tvm_ext.onnx", f"tvm_ext.{HOST_NAME}"]
PUBLIC = [(module, name) for module in MODULES for name in importlib.import_module(module).__all__]


def functions_of(public):
    """A function itself, or the methods and properties that a class of ours offers."""
    if not inspect.isclass(public):
        return [public]
    members = [
        member.fget if isinstance(member, property) else member
        for name, member in inspect.getmembers(public)
        if not name.startswith("_") or name in ("__init__", "__call__")
    ]
    return [member for member in members if inspect.isfunction(member)]


def is_vague(annotation):
    """Whether it is missing, or holds `Any`, also inside an alias. Arrays may have any dtype."""
    text = str(annotation).replace("dtype[typing.Any]", "dtype")
    return annotation is inspect.Parameter.empty or bool(re.search(r"\bAny\b", text))


@pytest.mark.parametrize(("module", "name"), PUBLIC)
def test_signatures_name_and_type_everything(module, name):
    public = getattr(importlib.import_module(module), name)
    assert inspect.getdoc(public)
    for function in functions_of(public):
        signature = inspect.signature(function)
        assert not is_vague(signature.return_annotation), function
        for parameter in signature.parameters.values():
            assert parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL), function
            assert parameter.name in ("self", "cls") or not is_vague(parameter.annotation), function


def syntax_of(file):
    return ast.parse((Path(tvm_ext.__file__).parent / file).read_text())


def exported(tree):
    assignments = (node for node in tree.body if isinstance(node, ast.Assign))
    (names,) = (node.value for node in assignments if node.targets[0].id == "__all__")
    return ast.literal_eval(names)


@pytest.mark.parametrize("file", ["__init__.py", "onnx.py", "relay.py", "relax.py"])
def test_each_name_can_be_found_without_running_the_module(file):
    tree = syntax_of(file)
    imported = {n.asname or n.name for n in ast.walk(tree) if isinstance(n, ast.alias)}
    defined = {n.name for n in tree.body if isinstance(n, ast.FunctionDef | ast.ClassDef)}
    assert "*" not in imported
    assert set(exported(tree)) <= imported | defined


def test_both_hosts_export_the_same_names():
    assert exported(syntax_of("relay.py")) == exported(syntax_of("relax.py"))
