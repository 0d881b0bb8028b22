"""Parsing a Bash script into a tree. Unlike `Scanner`, it refuses text that it does not understand."""

import re
from dataclasses import dataclass, field

from autotune.shell.scanner import NAME

_BLANKS = re.compile(r"(?:[ \t\r]|\\\r?\n|`[ \t]*#[^`\n]*`(?=\s))*(?:#[^\n]*)?")
_KEYWORD = re.compile(
    r"(?:if|then|elif|else|fi|for|select|while|until|do|done|case|in|esac|function|time|\[\[|[{!])(?=[\s(;]|\Z)"
    r"|(?:fi|done|esac|\})(?![^\s;&|)<>])"
)
_ENDINGS = {"then", "elif", "else", "fi", "do", "done", "esac", "}"}
_FUNCTION = re.compile(r"function[ \t]+([\w:.-]+)(?:[ \t]*\([ \t]*\))?|([\w:.-]+)[ \t]*\([ \t]*\)")
_REDIRECTION = re.compile(r"(?:\d{1,2}|&|\{\w+\})?(<<<|<<-?|[<>]&|>>|>\||<>|[<>](?!\())")
_CASE_END = re.compile(r";;&?|;&")
_TEST = re.compile(r"""(?:\\.|'[^']*'|"(?:[^"\\]|\\.)*"|[^\\'"])*?(?<=[\s)])\]\]""", re.DOTALL)
_TEXT = {  # by what ends the text
    " ": re.compile(r"""[^ \t\r\n;&|()<>'"\\$`]+"""),
    '"': re.compile(r'[^"\\$`]+'),
    "}": re.compile(r"""[^}'"\\$`]+"""),
    "": re.compile(r"[^\\$`]+"),
}
_ESCAPED = {'"': '$`"\\', "": "$`\\"}
_SINGLE_QUOTED = re.compile(r"'([^']*)'")
_UNREAD = re.compile(r"`(?:[^`\\]|\\.)*`|\$'(?:[^'\\]|\\.)*'|\$\[[^]]*\]", re.DOTALL)
_PARAMETER = re.compile(rf"\$({NAME}|[0-9@*#?$!-])")
_BRACED = re.compile(rf"\$\{{(?:({NAME}|\d+|[@*])(\[[@*]\])?(:?[-=+?]|(?=\}})))?")
_ARRAY = re.compile(rf"{NAME}\+?=")


class Unreadable(Exception):
    """A script cannot be followed. The message says why."""


class ShellSyntaxError(Exception):
    def __init__(self, problem: str, at: int) -> None:
        super().__init__(problem)
        self.at = at


@dataclass
class Part:
    """A part of a word: text, or an expansion."""

    kind: str
    """One of text, escape, parameter, command, array and other."""
    start: int
    end: int
    quoted: bool = False
    name: str = ""
    operator: str = ""
    """As in `${NAME:-default}`."""
    subscript: str = ""
    words: "list[list[Part]]" = field(default_factory=list)
    """The elements of an array, or what follows the operator."""
    body: "list[Node]" = field(default_factory=list)


@dataclass
class Redirection:
    operator: str
    target: list[Part]
    """For a here-document, its text."""


@dataclass
class Node:
    """A command.

    A `simple` one has `words`. Of the other kinds, `group`, `subshell` and `function` have one of `bodies`,
    `pipeline` and `chain` (of `&&` or of `||`) one for each member, `if` its conditions and branches in
    turn, `case` its branches, and `loop` its condition and its body.
    """

    kind: str
    start: int
    bodies: "list[list[Node]]" = field(default_factory=list)
    words: list[list[Part]] = field(default_factory=list)
    name: str = ""
    redirections: list[Redirection] = field(default_factory=list)
    tests: str = ""
    """The text that `[[`, `((` or `case` looks at."""


def parse(text: str) -> list[Node]:
    parser = _Parser(text)
    nodes = parser.commands()
    if parser.at < len(text):
        raise parser.unexpected()
    return nodes


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.at = text, 0
        self._documents: list[tuple[Redirection, str]] = []

    def commands(self) -> list[Node]:
        nodes = []
        while self._new_lines() and self._keyword() not in _ENDINGS and self._next() not in ");":
            node = self._chain()
            if not _CASE_END.match(self.text, self.at) and not self._skip(";") and self._skip("&"):
                node = Node("subshell", node.start, [[node]])
            nodes.append(node)
        return nodes

    def unexpected(self) -> ShellSyntaxError:
        found = re.findall(r"\w+|\S", self.text[self.at : self.at + 20])
        return ShellSyntaxError(f"unexpected `{found[0]}`" if found else "unexpected end", self.at)

    def _chain(self) -> Node:
        node, last = self._pipeline(), ""
        while operator := self._skip("&&") or self._skip("||"):
            self._new_lines()
            node = node if operator == last else Node("chain", node.start, [[node]])
            node.bodies.append([self._pipeline()])
            last = operator
        return node

    def _pipeline(self) -> Node:
        start, members = self.at, [self._command()]
        while self._next() == "|" and not self.text.startswith("||", self.at):
            self.at += 1 + self.text.startswith("|&", self.at)
            self._new_lines()
            members.append(self._command())
        members[0].start = start
        return Node("pipeline", start, [[member] for member in members]) if members[1:] else members[0]

    def _command(self) -> Node:
        while self._keyword() in ("!", "time"):
            self._expect(self._keyword())
            self._skip("-p")
        node = self._compound() or Node("simple", self.at)
        while self._next():
            if redirection := self._take(_REDIRECTION):
                node.redirections.append(self._redirection(redirection[1]))
            elif node.kind == "simple" and (word := self._word()):
                node.words.append(word)
            else:
                break
        if self._next() == "(" or (node.kind == "simple" and not node.words and not node.redirections):
            raise self.unexpected()
        return node

    def _compound(self) -> Node | None:
        keyword, start = self._keyword(), self.at
        if function := self._take(_FUNCTION):
            self._new_lines()
            return Node("function", start, [[self._command()]], name=function[1] or function[2])
        if self.text.startswith("((", start):
            self._brackets()
            changed = re.match(rf"\(\(\s*({NAME})\s*(?:[-+*/]?=(?!=)|\+\+|--)", self.text[start : self.at])
            return Node(
                "loop", start, [[], []], name=changed[1] if changed else "", tests=self.text[start : self.at]
            )
        if self._skip("("):
            return Node("subshell", start, [self._body(")")])
        if keyword in ("", "in", "function") or keyword in _ENDINGS:
            return None
        self._expect(keyword)
        if keyword == "{":
            return Node("group", start, [self._body("}")])
        if keyword == "[[":
            if not self._take(_TEST):
                raise ShellSyntaxError("`[[` is not closed", start)
            return Node("group", start, [[]], tests=self.text[start : self.at])
        if keyword in ("while", "until"):
            return Node("loop", start, [self._body("do"), self._body("done")])
        return {"if": self._if, "case": self._case}.get(keyword, self._for)(start)

    def _if(self, start: int) -> Node:
        bodies = [self._body("then"), self._body()]
        while self._skip("elif"):
            bodies += [self._body("then"), self._body()]
        bodies += [self._body()] if self._skip("else") else []
        self._expect("fi")
        return Node("if", start, bodies)

    def _case(self, start: int) -> Node:
        self._word()
        node = Node("case", start, tests=self.text[start : self.at])
        self._new_lines()
        self._expect("in")
        is_complete = False
        while self._new_lines() and self._keyword() != "esac":
            self._skip("(")
            while not self._skip(")"):
                if not (word := self._word()) and not self._skip("|"):
                    raise self.unexpected()
                is_complete |= bool(word) and self.text[word[0].start : word[-1].end] == "*"
            node.bodies.append(self.commands())
            self._take(_CASE_END)
        self._expect("esac")
        node.bodies += [] if is_complete else [[]]
        return node

    def _for(self, start: int) -> Node:
        node = Node("loop", start)
        if self._next() == "(":
            self._brackets()
        else:
            node.name = "".join(self.text[part.start : part.end] for part in self._word())
            if self._new_lines() and self._keyword() == "in":
                self._expect("in")
                while word := self._word():
                    node.words.append(word)
        self._skip(";")
        self._new_lines()
        self._expect("do")
        node.bodies = [[], self._body("done")]
        return node

    def _body(self, end: str = "") -> list[Node]:
        if not (nodes := self.commands()):
            raise self.unexpected()
        if end:
            self._expect(end)
        return nodes

    def _redirection(self, operator: str) -> Redirection:
        self._next()
        start = self.at
        if not (target := self._word()):
            raise self.unexpected()
        redirection = Redirection(operator, target)
        if operator in ("<<", "<<-"):
            self._documents.append((redirection, self.text[start : self.at]))
        return redirection

    def _document(self, redirection: Redirection, mark: str) -> None:
        name, whole = re.sub(r"""["'\\]""", "", mark), self.text
        indent = r"\t*" if redirection.operator == "<<-" else ""
        last = re.compile(rf"(?m)^{indent}{re.escape(name)}(?:\r?$\n?|(?=\)))").search(whole, self.at)
        stop, after = last.span() if last else (len(whole), len(whole))
        is_quoted = name != mark
        redirection.target = [Part("text", self.at, stop, True)] if is_quoted else self._parts("", True, stop)
        self.at = after

    def _word(self) -> list[Part]:
        self._next()
        return self._parts(" ", False, len(self.text))

    def _parts(self, until: str, quoted: bool, stop: int) -> list[Part]:
        """Read up to a blank, a quote, a brace or the index `stop`, as `until` says with a key of `_TEXT`."""
        parts: list[Part] = []
        first = self.at
        while self.at < stop:
            start, character, following = self.at, self.text[self.at], self.text[self.at + 1 : self.at + 2]
            if text := _TEXT[until].match(self.text, start, stop):
                self.at = text.end()
                parts.append(Part("text", start, self.at, quoted))
            elif character == "\\":
                self.at += 3 if self.text.startswith("\r\n", start + 1) else 1 + bool(following)
                if following not in "\r\n":
                    is_escape = following in _ESCAPED.get(until, following)
                    parts.append(Part("escape" if is_escape else "text", start, self.at, True))
            elif character in "$`":
                parts.append(self._expansion(quoted))
            elif character == until:
                break
            elif character == '"':
                self.at += 1
                parts += self._parts('"', True, len(self.text)) or [Part("text", self.at, self.at, True)]
                self._close('"', start)
            elif character == "'":
                if not (single := self._take(_SINGLE_QUOTED)):
                    raise ShellSyntaxError("`'` is not closed", start)
                parts.append(Part("text", *single.span(0 if quoted else 1), True))
            elif character == "(" and _ARRAY.fullmatch(self.text, first, start):
                parts.append(self._array())
            elif character in "<>" and following == "(":
                self.at += 2
                body = self._body(")")
                parts.append(Part("other", start, self.at, body=body))
            elif character == "(" and start > first and self.text[start - 1] in "?*+@!":
                self._brackets()
                parts.append(Part("other", start, self.at))
            else:
                break
        return parts

    def _array(self) -> Part:
        part = Part("array", self.at, self.at)
        self.at += 1
        while self._new_lines() and (word := self._word()):
            part.words.append(word)
        self._expect(")")
        part.end = self.at
        return part

    def _expansion(self, quoted: bool) -> Part:
        part = Part("other", self.at, self.at, quoted)
        if parameter := self._take(_PARAMETER):
            part.kind, part.name = "parameter", parameter[1]
        elif braced := self._take(_BRACED):
            part.kind = "parameter" if braced[1] else "other"
            part.name, part.subscript, part.operator = braced.groups("")
            part.words = [self._parts("}", quoted, len(self.text))]
            self._close("}", part.start)
        elif self.text.startswith("$((", self.at):
            self.at += 1
            self._brackets()
        elif self.text.startswith("$(", self.at):
            self.at += 2
            part.kind, part.body = "command", self.commands()
            self._close(")", part.start)
        elif (quoted and self.text.startswith("$'", self.at)) or not self._take(_UNREAD):
            part.kind = "text"
            self._close("$", part.start)
        part.end = self.at
        return part

    def _brackets(self) -> None:
        depth = 0
        for bracket in re.compile("[()]").finditer(self.text, self.at):
            if not (depth := depth + (1 if bracket[0] == "(" else -1)):
                self.at = bracket.end()
                return
        raise ShellSyntaxError("`(` is not closed", self.at)

    def _close(self, character: str, start: int) -> None:
        if not self.text.startswith(character, self.at):
            raise ShellSyntaxError(f"`{self.text[start]}` is not closed", start)
        self.at += 1

    def _new_lines(self) -> bool:
        """Pass over line ends and the here-documents that follow them, and return whether text is left."""
        while self._skip("\n"):
            documents, self._documents = self._documents, []
            for redirection, mark in documents:
                self._document(redirection, mark)
        return self.at < len(self.text)

    def _next(self) -> str:
        """Pass over blanks and a comment, and return the next character."""
        self._take(_BLANKS)
        return self.text[self.at : self.at + 1]

    def _keyword(self) -> str:
        self._next()
        return keyword[0] if (keyword := _KEYWORD.match(self.text, self.at)) else ""

    def _skip(self, text: str) -> str:
        if not (self._next() and self.text.startswith(text, self.at)):
            return ""
        self.at += len(text)
        return text

    def _expect(self, text: str) -> None:
        if not self._skip(text):
            raise self.unexpected()

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.at):
            self.at = match.end()
        return match
