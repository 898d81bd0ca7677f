"""A command's flags. Each is declared as a `Setting`, and absl parses them into a set that is the command's own."""

import dataclasses
import difflib
import re
import shlex
import shutil
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from absl import flags

from canonrep_jax import parsing
from canonrep_jax.config.fields import Setting
from canonrep_jax.errors import SettingError, UsageError

Options = Mapping[str, Setting]  # by the flag's name
Flags = SimpleNamespace  # the checked value of each flag, as an attribute

ADDED_UP = ("hyper",)  # the values of a repeated flag are joined into a comma list, where otherwise the last one wins
COMMENT = re.compile(r"""(?P<quoted>"[^"]*"|'[^']*')|(?<!\S)#.*""")  # as in a shell, only at the start of a word
# What comes along when a command is pasted from sh, PowerShell or cmd: the marks that continue a line, and its name.
CONTINUATION = re.compile(r"(?<!:)\\$|(?<!\S)[`^]$")
COMMAND = re.compile(r"^(\$ )?(\S*python[\d.]* (\S+\.py|-m canonrep_jax \w+)|canonrep \w+)(?!\S)")


def flag(default: object, read: parsing.Reader, help: str, topic: str = "") -> Setting:
    """Declare a flag. One whose default is True or False is a switch, and needs no value."""
    return Setting(default=default, read=read, help=help, topic=topic)


def under(topic: str, options: Options) -> dict[str, Setting]:
    """Put the flags under this heading of --help."""
    return {name: dataclasses.replace(option, topic=topic) for name, option in options.items()}


def shown(default: object) -> str:
    """Write a default as it would be typed."""
    if isinstance(default, tuple):
        return ",".join(map(str, default))
    return "" if default is None else str(default).lower()


def asks_for_help(args: Sequence[str]) -> bool:
    return bool({"--help", "-h", "-help", "--helpshort", "--helpfull"} & set(args))


def help_text(synopsis: str, options: Options) -> str:
    flagfile = flag(None, str, "a file of more flags; # starts a comment")
    width = max(shutil.get_terminal_size().columns - 2, 60)
    sections: dict[str, str] = {}
    for name, option in {**options, "flagfile": flagfile}.items():
        usage = f"--{name}, --no{name}" if isinstance(option.default, bool) else f"--{name} X"
        default = shown(option.default)
        text = f"{option.help} (default: {default})" if default else option.help
        entry = textwrap.fill(text, width, initial_indent=f"  {usage:<20}  ", subsequent_indent=" " * 24)
        topic = option.topic or "Flags"
        sections[topic] = sections.get(topic, f"{topic}:") + f"\n{entry}"
    return "\n\n".join([synopsis.strip(), *sections.values()])


def _words_of(line: str) -> list[str]:
    """Split a flagfile's line as a shell would. A line that is a single flag may leave its spaces unquoted."""
    line = COMMENT.sub(lambda found: found["quoted"] or "", line).strip()
    lexer = shlex.shlex(COMMAND.sub("", CONTINUATION.sub("", line)), posix=True)
    lexer.whitespace_split = True
    lexer.whitespace += "\N{NO-BREAK SPACE}"  # as a web page or Word leaves it
    lexer.commenters = lexer.escape = ""  # a backslash is part of a Windows path
    words = [word for word in lexer if word]
    if words and "=" in words[0] and not any(word.startswith("--") for word in words[1:]):
        return [" ".join(words)]
    return words


def read_flagfile(name: str) -> list[str]:
    try:
        lines = parsing.text_of(parsing.path(name)).splitlines()
    except (OSError, ValueError) as error:
        raise SettingError("flagfile", f"cannot read {name}: {getattr(error, 'strerror', error)}") from None
    words = []
    for number, line in enumerate(lines, 1):
        try:
            words += _words_of(line)
        except ValueError:
            problem = "a quote is not closed; put a value with an apostrophe in double quotes"
            raise SettingError("flagfile", f"{name}, line {number}: {problem}") from None
    if not words:
        raise SettingError("flagfile", f"{name} holds no flags")
    return words


def _normalized(args: Sequence[str], opened: tuple[str, ...] = ()) -> Iterator[str]:
    """Read flagfiles into the arguments, and spell --weight-decay and --no-tied as absl does."""
    remaining = iter(args)
    for arg in remaining:
        name, equals, value = arg.partition("=")
        if not name.startswith("--"):
            yield arg
        elif name == "--flagfile":
            file = value if equals else next(remaining, "")
            if file in opened:
                raise SettingError("flagfile", f"{file} includes itself")
            yield from _normalized(read_flagfile(file), (*opened, file))
        else:
            yield "--" + re.sub("^no_", "no", name[2:].lower().replace("-", "_")) + equals + value


def _stray_argument(stray: str, words: Sequence[str], options: Options) -> UsageError:
    """Make the error for an argument that is no flag, with advice that fits the flag before it."""
    before = dict(zip(words[1:], words, strict=False)).get(stray, "")
    name = before.lstrip("-").partition("=")[0]
    if name not in options:
        return UsageError(f"stray argument {stray!r}; flags look like --name=value")
    if isinstance(options[name].default, bool):
        return SettingError(name, f"stray argument {stray!r}; write --{name} or --no{name}")
    return SettingError(name, f"stray argument {stray!r}; quote a value that has spaces")


def parse(args: Sequence[str], options: Options, positional: bool = False) -> tuple[dict[str, Any], list[str]]:
    """Return the text of each flag that was given, and the other arguments, which only `positional` allows."""
    values = flags.FlagValues()
    switches: dict[str, str] = {}  # each is text like any other flag, so that it can be a list: --tied=true,false
    for name, option in options.items():
        flags.DEFINE_multi_string(name, None, option.help, flag_values=values, module_name=__name__)
        if isinstance(option.default, bool):
            switches |= {f"--{name}": f"--{name}=True", f"--no{name}": f"--{name}=False"}
    words: list[str] = []
    for word in _normalized(args):
        if words and words[-1].endswith(",") and not word.startswith("--") and not positional:
            words[-1] += word  # the shell has split --frac=0.1, 0.2
        else:
            words.append(switches.get(word, word))
    try:
        _, *rest = values(["canonrep", *words])
    except flags.UnrecognizedFlagError as error:
        close = difflib.get_close_matches(error.flagname, options, n=1)
        hint = f"did you mean --{close[0]}?" if close else "see --help"
        raise SettingError(error.flagname, f"there is no such flag; {hint}") from None
    except flags.Error as error:
        raise UsageError(str(error).removeprefix("flag ")) from None
    if rest and not positional:
        raise _stray_argument(rest[0], words, options)
    given = {}
    for name in options:
        if texts := values[name].value:
            given[name] = ",".join(texts) if name in ADDED_UP else texts[-1]
            if given[name].startswith("--"):
                raise SettingError(name, f"has no value: {given[name]} comes right after it")
    return given, rest


def take(given: dict[str, Any], options: Options) -> Flags:
    """Remove these flags from what `parse` returned, and return their checked values, or else their defaults."""
    values = Flags()
    for name, option in options.items():
        setattr(values, name, parsing.named(name, option.normal_form, given.pop(name, option.default)))
    return values


def read(args: Sequence[str], options: Options) -> Flags:
    """Return the checked value of each flag of a command that takes no other arguments."""
    given, _ = parse(args, options)
    return take(given, options)


def as_flags(advice: str, options: Options, files: Sequence[Path] = ()) -> str:
    """Reword advice on Python's arguments as advice on these flags. The names of the files stay as they are.

    >>> as_flags("give p=7 for my p=5.pt, or check p= or json=False", dict.fromkeys(["p", "json"]), ["my p=5.pt"])
    'give --p=7 for my p=5.pt, or check --p or --nojson'
    """

    def reword(found: re.Match[str]) -> str:
        name, value = found.groups()
        if not name:
            return found[0]
        return {"": f"--{name}", "False": f"--no{name}"}.get(value, f"--{found[0]}")

    argument = rf"(?<=[ (])({'|'.join(options)})=([\w-]*)"
    return re.sub("|".join([*(re.escape(str(file)) for file in files), argument]), reword, advice)
