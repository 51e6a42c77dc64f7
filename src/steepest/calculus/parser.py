"""From text to a SymPy tree, by a grammar. The text is never evaluated."""

import math
import re
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import sympy
from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from .names import canonical, variable_list
from .operations import OPERATIONS, SYNONYMS, Expr, call
from .program import Program

MOST_CHARACTERS = 10_000
MOST_NESTING = 50  # SymPy recurses several frames for each level, and more in a derivative.
MOST_FACTORS = 50  # The product rule's result grows with the square of this.
_EXACT_BITS = 64  # A longer fraction becomes a float, which bounds the cost of arithmetic.

_GRAMMAR = r"""
?sum: product (SIGN product)*
?product: signed (TIMES signed | adjacent)*
?signed: SIGN signed | power
?power: (atom | NUMBER) (POWER signed | RAISED)?
?adjacent: atom (POWER signed | RAISED)? -> power
?atom: NAME | "(" sum ")" | call | bars | root
call: FUNCTION "(" sum ("," sum)* ")"
bars: OPEN_BAR sum CLOSE_BAR
root: ROOT (atom | NUMBER)

SIGN: "+" | "-"
TIMES: "*" | "/"
POWER.2: "^" | "**"
RAISED: /[⁺⁻]?[⁰¹²³⁴⁵⁶⁷⁸⁹]+/
ROOT: "√"
OPEN_BAR: "|"
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?/
NAME: /π|[^\W\d_π⁰¹²³⁴⁵⁶⁷⁸⁹][^\Wπ⁰¹²³⁴⁵⁶⁷⁸⁹]*/
%declare FUNCTION CLOSE_BAR
%ignore /\s+/
"""
_SIGNS = str.maketrans("−–—×·⋅∙∗÷⁄∕\u200b\ufeff", "---*****///  ")
_CONSTANTS = {"pi": sympy.pi, "π": sympy.pi, "e": sympy.E}
_GREEK = "alpha beta delta epsilon eta theta kappa lambda mu nu rho sigma tau phi omega"
# With other letters, a function and its argument are too often a word: cost, tank, logs.
_UNKNOWNS = "xyzθ"
_GLUED = re.compile(
    rf"(?P<function>(a|arc)?(sin|cos|tan)h?|sqrt|exp|log|ln|abs)(?P<argument>[0-9]*[{_UNKNOWNS}])"
)
_HINTS = {
    "=": "Give only the right-hand side",
    ",": "Decimals take a point, and only functions take commas",
    ".": "Write functions plainly, as sin(x)",
    "[": "Group with round brackets, and name variables like x1 and x2",
    "{": "Group with round brackets",
}


class FormulaError(ValueError):
    """Text that is no formula. `position` counts characters from 0."""

    def __init__(self, reason: str, text: str = "", position: int = 0) -> None:
        super().__init__(reason, text, position)
        self.reason, self.text, self.position = reason, text, position

    def __str__(self) -> str:
        before = self.text[max(0, self.position - 40) : self.position]
        shown = before + self.text[self.position : self.position + 30]
        shown = "".join(c if c.isprintable() else " " for c in shown)
        width = sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in before)
        return f"{self.reason} (at position {self.position + 1}):\n  {shown}\n  {' ' * width}^"


def parse(text: str, variables: Sequence[str], *, closed: bool) -> tuple[Expr, list[str]]:
    """The tree, and the names of `variables` and of any others, unless those are `closed`."""
    parser = _Parser(text, variables, closed)
    return parser.read(), list(parser.names.values())


@cache
def _grammar() -> Lark:
    return Lark(_GRAMMAR, start="sum", parser="lalr", lexer="basic")


def _ordinary(character: str) -> str:
    """One character for one, so that positions hold. A raised digit is a power and stays."""
    form = unicodedata.normalize("NFKC", character)
    keep = len(form) != 1 or unicodedata.decomposition(character).startswith("<super>")
    return (character if keep else form).translate(_SIGNS)


def _is_product(name: str, letters: set[str]) -> bool:
    """Whether a name is only the formula's own letters run together, or `xx`, `yy` or `zz`."""
    repeated = len(set(name)) == 1 and name[0] in _UNKNOWNS
    return len(name) > 1 and name not in _CONSTANTS and (repeated or set(name) <= letters)


class _Parser:
    def __init__(self, text: str, variables: Sequence[str], closed: bool) -> None:
        self.text = text
        self.closed = closed
        self.names = {canonical(name): name for name in variables}

    def error(self, reason: str, where: Token | Tree[Token]) -> FormulaError:
        while isinstance(where, Tree):
            where = where.children[0]
        return FormulaError(reason, self.text, where.start_pos or 0)

    def read(self) -> Expr:
        if len(self.text) > MOST_CHARACTERS:
            reason = f"A formula may have at most {MOST_CHARACTERS:,} characters"
            raise FormulaError(reason, self.text, MOST_CHARACTERS)
        parser = _grammar().parse_interactive()
        try:
            tokens = list(_grammar().lex("".join(map(_ordinary, self.text))))
            for token in self.classify(tokens):
                parser.feed_token(token)
            tree = parser.feed_token(Token("$END", ""))
        except UnexpectedCharacters as error:
            raise self.unexpected(error.char, error.pos_in_stream or 0) from None
        except UnexpectedToken as error:
            if error.token.type != "$END":
                raise self.unexpected(error.token, error.token.start_pos or 0) from None
            reason = "The formula ends too soon" if tokens else "The formula is empty"
            if self.text.count("(") > self.text.count(")"):
                reason = "A bracket is not closed"
            raise FormulaError(reason, self.text, len(self.text.rstrip())) from None
        return self.build(tree, 0)

    def unexpected(self, found: str, position: int) -> FormulaError:
        hint = f". {_HINTS[found]}" if found in _HINTS else ""
        return FormulaError(f"Unexpected {found[:20]!r}{hint}", self.text, position)

    def classify(self, tokens: list[Token]) -> Iterator[Token]:
        """Tell `sin(x)` from `a(x)`, and an opening bar from a closing one."""
        pairs = list(zip(tokens, [*tokens[1:], ""], strict=False))
        factors = {str(token) for token, after in pairs if after != "("}
        letters = {name for name in factors if len(name) == 1 and name.isalpha()}
        factors |= {*_CONSTANTS, *_GREEK.split()}
        bars, previous = 0, ""
        for token, after in pairs:
            name = token.lower()
            if token.type == "OPEN_BAR":
                closing = bars and previous in ("NAME", "NUMBER", "RAISED", "RPAR", "CLOSE_BAR")
                token.type, bars = ("CLOSE_BAR", bars - 1) if closing else (token.type, bars + 1)
            elif token.type != "NAME" or token in self.names:
                pass
            elif name in OPERATIONS or name in SYNONYMS:
                if after == "(":
                    token.type = "FUNCTION"
                elif name != "gamma":
                    raise self.error(f"Write this function with brackets, as {name}(x)", token)
            elif after == "(" and token not in factors and re.match(r"[^\W\d_]{2}", token):
                raise self.error(f"Unknown function {token[:20]!r}. For a product, write *", token)
            elif glued := _GLUED.fullmatch(token):
                meant = f"{glued['function']}({glued['argument']})"
                raise self.error(f"Write {meant}, or rename {token[:20]!r}", token)
            elif _is_product(token, letters):
                product = "*".join(token[:20])
                raise self.error(f"Write {product} for a product, or rename {token[:20]!r}", token)
            previous = token.type
            yield token

    def build(self, node: Token | Tree[Token], depth: int) -> Expr:
        if isinstance(node, Token):
            return self.leaf(node)
        if len(node.children) == 1:
            return self.build(node.children[0], depth)
        if depth == MOST_NESTING:
            raise self.error(f"A formula may nest at most {MOST_NESTING} levels deep", node)
        # Each operand comes with the operator before it, if there is one.
        operands: list[tuple[str, Expr]] = []
        mark = ""
        for child in node.children:
            if isinstance(child, Token) and child.type not in ("NAME", "NUMBER", "RAISED"):
                mark = str(child)
                continue
            operands.append((mark, self.build(child, depth + 1)))
            if mark == "/" and operands[-1][1].is_zero:
                raise self.error("This divides by zero", child)
            mark = ""
        return self.checked(self.combine(node, operands), node)

    def combine(self, node: Tree[Token], operands: list[tuple[str, Expr]]) -> Expr:
        values = [value for _, value in operands]
        match node.data:
            case "sum" | "signed":
                return sympy.Add(*(-value if mark == "-" else value for mark, value in operands))
            case "product":
                return sympy.Mul(*(1 / value if mark == "/" else value for mark, value in operands))
            case "power":
                return self.power(node, *values)
            case "bars" | "root":
                return call("abs" if node.data == "bars" else "sqrt", *values)
        name = operands[0][0].lower()
        name = SYNONYMS.get(name, name)
        if name == "log" and len(values) == 2:
            return call(name, values[0]) / call(name, values[1])
        least, most = OPERATIONS[name].arity
        if not least <= len(values) <= most:
            wanted = least if least == most else f"{least} to {most}"
            raise self.error(f"{name} takes {wanted} argument(s), not {len(values)}", node)
        if name == "polygamma" and not (values[0].is_Integer and 0 <= values[0] < 100):
            raise self.error("The order of polygamma is a whole number below 100", node)
        return call(name, *values)

    def power(self, node: Tree[Token], base: Expr, exponent: Expr) -> Expr:
        if base is sympy.E:
            return call("exp", exponent)
        self.checked(sympy.Pow(base, exponent, evaluate=False), node)
        # SymPy would work out the power of a whole-number factor to the last digit.
        factor = base.as_coeff_Mul()[0]
        small = exponent.is_Integer and abs(exponent) <= _EXACT_BITS
        if exponent.is_Rational and abs(factor) != 1 and not small:
            exponent = sympy.Float(exponent)
        return base**exponent

    def checked(self, value: Expr, node: Tree[Token]) -> Expr:
        """Refuse a constant that no float can hold, and round an unwieldy fraction."""
        if value.is_Mul and len(value.args) > MOST_FACTORS:
            raise self.error(f"A product may have at most {MOST_FACTORS} factors", node)
        numbers = value.atoms(sympy.Number)
        sizes: list[Any] = [abs(number) for number in numbers if number.is_finite and number]
        if not value.free_symbols:
            if math.isnan(constant := Program([value], [])([])[0]):
                raise self.error("This constant is not a real number", node)
            sizes += [abs(constant)] if constant else []
        if value.has(sympy.zoo, sympy.nan, sympy.I):
            raise self.error("This is not a real number", node)
        if not all(sys.float_info.min <= float(size) < math.inf for size in sizes):
            raise self.error(_OUT_OF_RANGE, node)
        long = (n for n in numbers if n.is_Rational and (n.p * n.q).bit_length() > _EXACT_BITS)
        return value.xreplace({number: sympy.Float(float(number)) for number in long})

    def leaf(self, token: Token) -> Expr:
        if token.type != "NAME":
            digits = canonical(token).translate(_SIGNS)
            number = float(digits)
            vanished = abs(number) < sys.float_info.min and re.match(r"[0.]*[1-9]", digits)
            if math.isinf(number) or vanished:
                raise self.error(_OUT_OF_RANGE, token)
            whole = number.is_integer() and abs(number) < 2**53 and "e" not in digits.lower()
            return sympy.Integer(int(number)) if whole or not number else sympy.Float(number)
        name = canonical(token)
        if name not in self.names:
            if name in _CONSTANTS:
                return _CONSTANTS[name]
            if not name.isidentifier():
                raise self.unexpected(token, token.start_pos or 0)
            if self.closed:
                known = variable_list(list(self.names.values()))
                raise self.error(f"{name[:20]!r} is not among the variables: {known}", token)
            # Subscripts stay as they were typed; full-width and italic letters do not.
            typed = self.text[token.start_pos : token.end_pos]
            self.names[name] = "".join(c if c in "₀₁₂₃₄₅₆₇₈₉" else canonical(c) for c in typed)
        return sympy.Symbol(self.names[name])


_OUT_OF_RANGE = "This constant is too large or too small: sizes run from 1e-307 to 1e308"
