"""Reading an expression. Python's parser makes the tree, of which only the forms here are taken; nothing is run."""

import ast
import keyword
import re
import warnings
from collections.abc import Container

from opreg.errors import SpecError
from opreg.wording import brief

MAX_LENGTH, MAX_NESTING = 2000, 100
OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.USub: "negative",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.And: "and",
    ast.BitAnd: "and",
    ast.Or: "or",
    ast.BitOr: "or",
    ast.Not: "not",
    ast.Invert: "not",
}
_FORMS = (
    *(ast.Constant, ast.Name, ast.Load, ast.BinOp, ast.UnaryOp, ast.UAdd, ast.BoolOp, ast.Compare, ast.IfExp),
    *(ast.Call, ast.keyword, ast.Subscript, ast.Slice, ast.Tuple, *OPERATORS),
)
_REMEDIES: dict[type[ast.AST], str] = {
    ast.BitXor: "write a power with **, not ^",
    ast.Attribute: "an expression cannot reach an attribute; write exp(x), not np.exp(x)",
    ast.List: "a list cannot be part of an expression; make it a param",
    ast.MatMult: "there is no @; write sum(a * b, axis=-1)",
}


def parse(text: str, names: Container[str]) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise SpecError(f"the expression is over the limit of {MAX_LENGTH:,} characters; split it into steps")
    if "#" in text:
        raise SpecError("an expression cannot hold a comment; put it on a line of its own, outside the expression")
    originals: dict[str, str] = {}

    def disguise(match: re.Match[str]) -> str:
        # Python would refuse a param called lambda, and rewrite one called µ.
        if (word := match[0]) not in names or (word.isascii() and not keyword.iskeyword(word)):
            return word
        originals[alias := f"_{word.encode().hex()}"] = word
        return alias

    try:
        with warnings.catch_warnings(action="error"):
            tree = ast.parse(re.sub(r"\w+", disguise, " ".join(text.split())), mode="eval").body
    except (SyntaxError, ValueError) as error:
        problem = str(getattr(error, "msg", error)).partition(";")[0]
        raise SpecError(f"{brief(text)} is not a number, such as 1500.5, nor an expression: {problem}") from None
    except (RecursionError, MemoryError):
        raise _too_deep() from None
    _screen(tree, originals, 0)
    return tree


def _too_deep() -> SpecError:
    return SpecError(f"the expression is nested deeper than the limit of {MAX_NESTING}; split it into steps")


def _screen(node: ast.AST, originals: dict[str, str], depth: int) -> None:
    if depth > MAX_NESTING:
        raise _too_deep()
    if not isinstance(node, _FORMS):
        raise SpecError(_REMEDIES.get(type(node), f"an expression cannot hold Python's {type(node).__name__}"))
    if isinstance(node, ast.Name):
        node.id = originals.get(node.id, node.id)
    for child in ast.iter_child_nodes(node):
        _screen(child, originals, depth + 1)
