"""What torch still knows about the tensors that a compiled region saves."""

import ast
import re
from types import SimpleNamespace
from typing import Any, NamedTuple

from inspector.capture.internals import BackwardNode
from inspector.capture.sources import Role, role_of

_FRAME = re.compile(r'File "(.+)", line (\d+), in (.+)')
_TRACED_ROOT = re.compile(r"^[LG]\[.*?\]\.?")
_SUBSCRIPT = re.compile(r"""(?:\._modules)?\[['"]?(.*?)['"]?\]""")


class Maker(NamedTuple):
    """Inductor drops all but the op once it has cached a region."""

    op: str
    frame: tuple[str, int, str] | None
    module: str | None
    """Relative to the module that was compiled."""


def slot_names(node: BackwardNode) -> dict[str, str]:
    """The compiler's name for each slot, by its name in any custom Function."""
    return {slot: placeholder.name for slot, placeholder in _placeholders(node).items()}


def makers(node: BackwardNode) -> dict[str, Maker]:
    """What computed each saved tensor, by the compiler's name. The region's inputs have none."""
    return {
        placeholder.name: Maker(_op(placeholder), _frame(placeholder), _module(placeholder))
        for placeholder in _placeholders(node).values()
        if not placeholder.name.startswith("primals")
    }


def _placeholders(node: BackwardNode) -> dict[str, Any]:
    """The backward graph takes saved sizes, then saved tensors, then gradients."""
    function = getattr(node, "_forward_cls", None)
    info = getattr(function, "_lazy_backward_info", None)
    if function is None or info is None:
        return {}
    try:
        slots = [f"saved_tensors[{index}]" for index in range(len(node._raw_saved_tensors))]
    except RuntimeError:
        return {}
    unchecked = len(getattr(node, "_tensors_no_vc_check", ()))
    suffixes = [""] if unchecked == 1 else [f"[{index}]" for index in range(unchecked)]
    slots += [f"ctx._tensors_no_vc_check{suffix}" for suffix in suffixes]
    placeholders = _backward_inputs(info)[function.num_symints_saved_for_bw :]
    return dict(zip(slots, placeholders, strict=False))


def _backward_inputs(info: Any) -> list[Any]:
    if hasattr(info, "bw_module"):
        return list(info.bw_module.graph.find_nodes(op="placeholder"))
    # A cached region has only its code, and tracing that again would give no more than names.
    code = ast.parse(info.bw_module_fn.__self__.args[0]["_code"])
    forward = next(each for each in code.body if isinstance(each, ast.FunctionDef))
    return [SimpleNamespace(name=argument.arg, meta={}) for argument in forward.args.args[1:]]


def _op(placeholder: Any) -> str:
    if aten := placeholder.meta.get("original_aten"):
        return str(aten.__name__.partition(".")[0])
    return re.sub(r"_\d+$", "", placeholder.name)


def _frame(placeholder: Any) -> tuple[str, int, str] | None:
    for file, line, function in reversed(_FRAME.findall(placeholder.meta.get("stack_trace") or "")):
        if role_of(file) is not Role.INTERNAL:
            return file, int(line), function
    return None


def _module(placeholder: Any) -> str | None:
    meta = placeholder.meta
    if stack := meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack"):
        expression, _ = list(stack.values())[-1]
        return _SUBSCRIPT.sub(r".\1", "." + _TRACED_ROOT.sub("", expression)).strip(".")
    return None
