"""jsonargparse's errors, in one line."""

import difflib
import inspect
import pydoc
import re
from collections.abc import Callable

from lightning.pytorch import Trainer

from cllight.errors import CllightError
from cllight.files import CONFIG_KINDS, config_hint
from cllight.methods import Method
from cllight.networks import LoRA
from cllight.runs.identity import known_options, options_of

SCAFFOLDING = (
    "Parser key", "Does not validate", "Subtypes:", "Errors:", "Problem with", "Given value", "Expected a path",
    "Expected a <class 'NoneType'>",
)  # fmt: skip
IN_PLAIN_WORDS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"<class '(.+?)'>|typing\.": r"\1",
    r"Literal\[(.+?)\]": lambda choices: " or ".join(choices[1].replace("'", "").rsplit(", ", 1)),
    r"Expected a (?=\w+(, | or )|run\b)": "Expected ",
    r"Expected a int\b": "Expected a whole number",
    r"Expected a float\b": "Expected a number",
    r"Expected a (list|collections\.abc\.Sequence)\b": "Expected a list in square brackets",
    r"Expected a dot import path string: (\S+)": r"Expected a class with its module, as in module.Class, not \1",
    r"(?<=\w) Expected ": ", or ",
}


def one_line(error: Exception, stream: type) -> CllightError:
    """jsonargparse explains a bad value with a tree of every type it tried. Keep the path and the leaf."""
    text = str(error)
    unknown = re.search(r"""Option '(.+?)' is not accepted|unrecognized arguments: (\S+)|accept option '(.+?)'""", text)
    if unknown:
        name = next(filter(None, unknown.groups()))
        if (kind := name.partition("=")[0].removeprefix("--")) in CONFIG_KINDS:
            value = re.search(rf"--{kind}[= ](\S+)", text)
            hint = (value and config_hint(value[1], [kind])) or f"; give -c configs/{kind}s/NAME.yaml"
            return CllightError(f"unknown option --{kind}{hint}")
        owners = re.findall(r"class_path '(.+?)'", text[: unknown.start()])
        leaf = name.partition("=")[0].rpartition(".")[2]
        if re.search(r'Parser key "(optimizer|schedule)"', text):
            owners = re.findall(r"Namespace\(class_path='(torch.+?)'", text) or owners
            if leaf == "lr":
                return CllightError("every optimiser takes its rate from --model.lr")
        elif len(owners) == 1 and leaf in inspect.signature(Method.__init__).parameters and _is_method(owners[0]):
            return CllightError(f"{owners[-1]} does not take {leaf}: its __init__ must pass **kwargs on to Method's")
        if owners[-1:] == ["cllight.networks.Adapter"]:
            return CllightError(f"name the adapter before its {leaf}, as in --model.network.adapter LoRA")
        where = f" for {owners[-1]}" if owners else ""
        return CllightError(f"unknown option {name}{where}{_advice(name, leaf, owners, stream)}")
    path = ".".join(re.findall(r'Parser key "(.+?)"', text))
    if named := re.search(r"dot import path string: (adam|sgd|constant|cosine|multistep|plateau)\b", text):
        return CllightError(f"{path}: {named[1]} has no options of its own; those belong to a torch class")
    named = re.search(r"dot import path string: (\w+)\b", text)
    if named and path == "model" and (hint := config_hint(named[1], ["method"])):
        return CllightError(f"--model takes a class{hint}")
    if named and path.endswith("adapter"):
        return CllightError(f"{path}: {named[1]} is not LoRA, ParallelAdapter or a class of your own, as module.Class")
    lines = [line.strip(" -") for line in text.splitlines()]
    causes = [line for line in lines if line and not line.startswith(SCAFFOLDING)] or lines
    cause = " ".join(dict.fromkeys(causes))
    for pattern, words in IN_PLAIN_WORDS.items():
        cause = re.sub(pattern, words, cause)
    return CllightError(f"{path}: {cause}" if path else cause)


def _is_method(path: str) -> bool:
    kind = pydoc.locate(path)
    return not isinstance(kind, type) or issubclass(kind, Method)


def _advice(name: str, leaf: str, owners: list[str], stream: type) -> str:
    """Suggests only what would be accepted: the same word in another group, or a like one in its own."""
    groups = {"data": options_of(stream), "model": options_of(Method), "trainer": options_of(Trainer)}
    owner = pydoc.locate(owners[-1]) if owners else None
    own = options_of(owner) if isinstance(owner, type) else groups.get(name.lstrip("-").partition(".")[0], set())
    is_torchs = bool(owners) and owners[-1].startswith("torch.")  # an optimiser refuses --model.momentum, for one
    for group, options in groups.items():
        if leaf.lstrip("-") in options - own and not is_torchs:
            return f"; did you mean --{group}.{leaf.lstrip('-')}?"
    if isinstance(owner, type) and issubclass(owner, Method) and leaf in known_options(Method) - own:
        return "; only other methods have it" + f", and --model.network.adapter.{leaf}" * (leaf in options_of(LoRA))
    close = difflib.get_close_matches(leaf, (own or set().union(*groups.values())) - {leaf}, n=1)
    return f"; did you mean {close[0]}?" if close else ""
