"""Users' text in CSV, Markdown and LaTeX, where it has to stay text."""

import re

LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " ",
    "±": r"$\pm$", "×": r"$\times$",
    "λ": r"$\lambda$", "μ": r"$\mu$", "α": r"$\alpha$", "∞": r"$\infty$", "ε": r"$\epsilon$", "−": "$-$",
    "ρ": r"$\rho$", "‖": r"$\|$",
} | {character: "\\" + character for character in "&%$#_{}"}  # fmt: skip


def for_csv(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; an apostrophe makes it text."""
    return "'" + text if text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r", "\n")) else text


def from_csv(text: str) -> str:
    return text[1:] if for_csv(text[1:]) == text else text


def for_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))


def for_latex(text: str) -> str:
    return "".join(LATEX.get(character, character) for character in text)
