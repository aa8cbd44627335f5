"""Finds, in the source of a Triton kernel, a product that is written without `tl.dot`.

    tl.sum(a[:, :, None] * b[None, :, :], axis=1)
    state += k[:, None] * v[None, :]

Each factor is broadcast along an axis of the other, and the terms are added up. A norm broadcasts
only one of its factors, and a mask is not added up.
"""

import ast
import inspect
import textwrap
from types import FunctionType

_Assigned = dict[str, ast.expr]


def _origin_of(value: ast.expr, assigned: _Assigned) -> ast.expr:
    """What is behind casts and local names."""
    if isinstance(value, ast.Name) and value.id in assigned:
        return assigned[value.id]
    match value:
        case ast.Call(func=ast.Attribute(value=cast, attr="to")):
            return _origin_of(cast, assigned)
    return value


def _new_axes_of(value: ast.expr, assigned: _Assigned) -> tuple[object, ...]:
    match _origin_of(value, assigned):
        case ast.Subscript(slice=ast.Tuple(elts=indices)):
            return tuple(i for i, index in enumerate(indices) if ast.unparse(index) == "None")
        case ast.Call(func=ast.Attribute(attr="expand_dims"), args=[*_, ast.Constant(value=axis)]):
            return (axis,)
    return ()


def _has_outer_term(value: ast.expr, assigned: _Assigned) -> bool:
    match _origin_of(value, assigned):
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            rows, columns = _new_axes_of(left, assigned), _new_axes_of(right, assigned)
            return bool(rows and columns) and rows != columns
        case ast.BinOp(left=left, op=ast.Add() | ast.Sub(), right=right):
            return _has_outer_term(left, {}) or _has_outer_term(right, {})
    return False


def _adds_up_outer_terms(node: ast.AST, assigned: _Assigned) -> bool:
    if any(_adds_up_outer_terms(child, assigned) for child in ast.iter_child_nodes(node)):
        return True
    match node:
        case ast.Call(func=ast.Attribute(value=receiver, attr="sum"), args=args):
            return any(_has_outer_term(each, assigned) for each in (receiver, *args[:1]))
        case ast.AugAssign(op=ast.Add() | ast.Sub(), value=value):
            return _has_outer_term(value, assigned)
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            is_update = any(getattr(each, "id", None) == name for each in ast.walk(value))
            is_sum = isinstance(value, ast.BinOp) and not isinstance(value.op, ast.Mult)
            if is_update and is_sum and _has_outer_term(value, assigned):
                return True
            assigned[name] = _origin_of(value, assigned)
    return False


def multiplies_and_sums(function: FunctionType) -> bool:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, SyntaxError):
        return False
    return _adds_up_outer_terms(tree, {})
