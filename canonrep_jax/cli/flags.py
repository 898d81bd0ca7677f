"""absl flags made from a config's fields. Each command parses into its own set, so nothing is global."""

import argparse
import difflib
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from absl import flags

from canonrep_jax import parsing
from canonrep_jax.config.fields import declared_in
from canonrep_jax.errors import SettingError, UsageError

COMMENT = re.compile(r"""(?P<quoted>"[^"]*"|'[^']*')|(?<!\S)#.*""")  # as in a shell, only at the start of a word
# What comes along when a command is pasted from sh, PowerShell or cmd: the marks that continue a line, and its name.
CONTINUATION = re.compile(r"(?<!:)\\$|(?<!\S)[`^]$")
COMMAND = re.compile(r"^(\$ )?(\S*python[\d.]* (\S+\.py|-m canonrep_jax \w+)|canonrep \w+)(?!\S)")


class Option(NamedTuple):
    name: str
    default: Any  # only for the help, and to tell a switch from a flag with a value
    help: str
    topic: str = ""
    repeatable: bool = False  # its values are joined into a comma list, where otherwise the last one wins


def options_of(declared: Any) -> list[Option]:
    """From a config's class, or from declarations by name."""
    settings = declared if isinstance(declared, dict) else declared_in(declared)
    return [Option(name, each.default, each.help, each.topic) for name, each in settings.items()]


def shown(default: Any) -> str:
    return (
        "" if default is None else ",".join(map(str, default)) if isinstance(default, tuple) else str(default).lower()
    )


def help_text(synopsis: str, options: Sequence[Option]) -> str:
    """argparse only lays it out: absl reads the flags."""
    parser = argparse.ArgumentParser(usage=argparse.SUPPRESS, add_help=False)
    options = [*options, Option("flagfile", None, "a file of more flags; # starts a comment")]
    topics = {topic: parser.add_argument_group(topic or "Flags") for topic in dict.fromkeys(x.topic for x in options)}
    for name, default, text, topic, _ in options:
        described = (text + f" (default: {shown(default)})" * bool(shown(default))).replace("%", "%%")
        if isinstance(default, bool):
            topics[topic].add_argument(f"--{name}", f"--no{name}", action="store_true", help=described)
        else:
            topics[topic].add_argument(f"--{name}", metavar="X", help=described)
    return f"{synopsis.strip()}\n\n{parser.format_help().rstrip()}"


def words_of(line: str) -> list[str]:
    """Quoted as in a shell. A line that is a single flag may leave its spaces unquoted."""
    line = CONTINUATION.sub("", COMMENT.sub(lambda found: found["quoted"] or "", line).strip())
    lexer = shlex.shlex(COMMAND.sub("", line), posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.whitespace += "\N{NO-BREAK SPACE}"  # as a web page or Word leaves it
    lexer.escape = ""  # a backslash is part of a Windows path
    first, *rest = list(lexer) or [""]
    single = "=" in first and not any(word.startswith("--") for word in rest)
    return [word for word in ([" ".join([first, *rest])] if single else [first, *rest]) if word]


def read_flagfile(name: str) -> list[str]:
    try:
        lines = parsing.text_of(parsing.path(name)).splitlines()
    except (OSError, ValueError) as error:
        raise SettingError("flagfile", f"cannot read {name}: {getattr(error, 'strerror', error)}") from None
    words = []
    for number, line in enumerate(lines, 1):
        try:
            words += words_of(line)
        except ValueError:
            problem = "a quote is not closed; put a value with an apostrophe in double quotes"
            raise SettingError("flagfile", f"{name}, line {number}: {problem}") from None
    if not words:
        raise SettingError("flagfile", f"{name} holds no flags")
    return words


def normalized(args: Sequence[str], opened: tuple[str, ...] = ()) -> Iterator[str]:
    """The arguments with flagfiles read in, and with --weight-decay and --no-tied spelled absl's way."""
    remaining = iter(args)
    for arg in remaining:
        name, equals, value = arg.partition("=")
        if not name.startswith("--"):
            yield arg
        elif name == "--flagfile":
            file = value if equals else next(remaining, "")
            if file in opened:
                raise SettingError("flagfile", f"{file} includes itself")
            yield from normalized(read_flagfile(file), (*opened, file))
        else:
            yield "--" + re.sub("^no_", "no", name[2:].lower().replace("-", "_")) + equals + value


def parse(args: Sequence[str], options: Sequence[Option], positional: bool = False) -> tuple[dict[str, Any], list[str]]:
    """The flags that were given, as typed, and the other arguments."""
    values = flags.FlagValues()
    switches = [option.name for option in options if isinstance(option.default, bool)]
    for option in options:
        flags.DEFINE_multi_string(option.name, None, option.help, flag_values=values, module_name=__name__)
    # A switch is text like any other flag, so that it can be a list: --tied=true,false.
    spelled_out = {f"--{no}{name}": f"--{name}={not no}" for name in switches for no in ("", "no")}
    words: list[str] = []
    for word in normalized(args):
        if words and words[-1].endswith(",") and not word.startswith("--") and not positional:
            words[-1] += word  # the shell has split --frac=0.1, 0.2
        else:
            words.append(spelled_out.get(word, word))
    try:
        _, *rest = values(["canonrep", *words])
    except flags.UnrecognizedFlagError as error:
        close = difflib.get_close_matches(error.flagname, [option.name for option in options], n=1)
        hint = f"did you mean --{close[0]}?" if close else "see --help"
        raise SettingError(error.flagname, f"there is no such flag; {hint}") from None
    except flags.Error as error:
        raise UsageError(str(error).removeprefix("flag ")) from None
    if rest and not positional:
        before = ["", *words][len(words) - 1 - words[::-1].index(rest[0])].lstrip("-").partition("=")[0]
        if before in switches:
            raise SettingError(before, f"stray argument {rest[0]!r}; write --{before} or --no{before}")
        if before in values:
            raise SettingError(before, f"stray argument {rest[0]!r}; quote a value that has spaces")
        raise UsageError(f"stray argument {rest[0]!r}; flags look like --name=value")
    typed = {option: texts for option in options if (texts := values[option.name].value)}
    given = {option.name: ",".join(texts) if option.repeatable else texts[-1] for option, texts in typed.items()}
    for name, value in given.items():
        if str(value).startswith("--"):
            raise SettingError(name, f"has no value: {value} comes right after it")
    return given, rest


def asks_for_help(args: Sequence[str]) -> bool:
    return bool({"--help", "-h", "-help", "--helpshort", "--helpfull"} & set(args))
