"""What a manual shows and does not run exists: today's manual, and the last release's.

That is its Python names and keywords, its commands and flags, its settings and its scenario keys.
"""

import ast
import builtins
import importlib
import inspect
import re
import shlex
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import get_args

import pytest
import typer
from harness import REPOSITORY
from manual import BLOCK
from released import last_release

from sagalab import coordinator, services, shared
from sagalab.coordinator import sagas, testing
from sagalab.lab import explore
from sagalab.lab.cli import cli
from sagalab.lab.scenarios import scenario
from sagalab.shared.faults import rules

TODAY = {
    str(path.relative_to(REPOSITORY)): path.read_text()
    for pattern in ("README.md", "docs/*.md", "examples/*/README.md")
    for path in sorted(REPOSITORY.glob(pattern))
}
PUBLIC = {
    name: getattr(module, name)
    for module in (coordinator, sagas, testing, services, shared, explore)
    for name in module.__all__
}
# The manual always gives these variables the same meaning.
VARIABLES = {
    "call": services.Call,
    "client": coordinator.Client,
    "ctx": coordinator.Context,
    "flow": coordinator.Flow,
    "payments": services.Participant,
    "seats": services.Participant,
    "service": services.Service,
    "settings": shared.Settings,
}
# Names in the prose that are not ours.
READERS_OWN = {"Charge", "Model", "Shipment"}
FOREIGN = {"Decimal", "Host", "IntEnum", "Origin", "SecretStr", "StrEnum"}
# Paths and a span's attribute only look like members of those variables.
NOT_PYTHON = re.compile(r".*\.py|service\.name")
SAGALAB = typer.main.get_command(cli)
OTHER_PROGRAMS = ("docker", "nats-server", "py-spy", "pytest", "python")


@pytest.fixture(params=[TODAY, last_release.PAGES], ids=["today", "last release"])
def pages(request):
    return request.param


def blocks(text, *languages):
    return [code for language, code in BLOCK.findall(text) if language in languages]


def spans(text):
    """The pieces of code in the prose and the tables."""
    return [span.replace("\n", " ") for span in re.findall(r"`([^`]+)`", BLOCK.sub("", text))]


def rows(text, heading):
    """The rows, as lists of cells, of each table whose heading begins so."""
    tables = re.findall(rf"^\| {re.escape(heading)}.*\n\|-.*\n((?:\|.*\n)+)", text, re.MULTILINE)
    assert tables, f"no table begins with {heading!r}"
    return [row[2:-2].split(" | ") for table in tables for row in table.splitlines()]


def listed(text, heading, column=0):
    return [span for row in rows(text, heading) for span in spans(row[column])]


# Python


def parse(code):
    """The manual writes `id=` for a keyword with any value, and `@step` on its own."""
    with suppress(SyntaxError):
        return ast.parse(re.sub(r"=(?=[,)])", "=...", code.removeprefix("@")))
    return ast.parse("")


def has_member(owner, name):
    if hasattr(owner, name):
        return True
    ours = [base for base in owner.__mro__ if base.__module__.startswith("sagalab")]
    return any(
        name in inspect.get_annotations(base)
        or re.search(rf"\bself\.{name}\b[^=\n]* = ", inspect.getsource(base))
        for base in ours
    )


def missing_in_python(tree, names):
    """`names` has what each name in the code stands for."""

    def meaning(node):
        if isinstance(node, ast.Attribute):
            return getattr(meaning(node.value), node.attr, None) if meaning(node.value) else None
        return names.get(node.id) if isinstance(node, ast.Name) else None

    for node in ast.walk(tree):
        match node:
            case ast.ImportFrom(module=module) if module.startswith("sagalab"):
                imported = importlib.import_module(module)
                yield from (f"{module}.{a.name}" for a in node.names if a.name not in dir(imported))
            case ast.Attribute() if inspect.isclass(owner := meaning(node.value)):
                if not has_member(owner, node.attr):
                    yield ast.unparse(node)
            case ast.Call() if callable(called := meaning(node.func)):
                keywords = dict.fromkeys(keyword.arg for keyword in node.keywords)
                try:
                    inspect.signature(called).bind_partial(*node.args, **keywords)
                except ValueError:
                    pass  # A plain exception class has no signature.
                except TypeError as error:
                    yield f"{ast.unparse(node)}: {error}"


def test_python_blocks_use_what_exists(pages):
    missing = []
    for text in pages.values():
        # A page's own `Receipt` is not the client's.
        own = re.findall(r"^\s*(?:class|def) (\w+)", "".join(blocks(text, "python")), re.MULTILINE)
        names = {name: value for name, value in PUBLIC.items() if name not in [*own, "Receipt"]}
        for code in blocks(text, "python"):
            missing += missing_in_python(ast.parse(code), names | VARIABLES)
    assert missing == []


def test_python_in_the_prose_uses_what_exists(pages):
    code = "".join(block for text in pages.values() for block in blocks(text, "python"))
    known = {*PUBLIC, *READERS_OWN, *FOREIGN, *dir(builtins), *re.findall(r"class (\w+)", code)}
    names = {name: value for name, value in PUBLIC.items() if name != "Receipt"} | VARIABLES
    missing = []
    methods = listed(pages["docs/client.md"], "Method")  # The client's `wait` is not the fixture's.
    for span in {span for text in pages.values() for span in spans(text)}:
        if span in methods or NOT_PYTHON.fullmatch(span):
            continue
        tree = parse(span)
        missing += missing_in_python(tree, names)
        # A name alone is taken for Python's if it is written as a class or a decorator.
        if named := re.match(r"@([a-z_]+)(?:\(|$)|([A-Z][a-z]\w+)(?:[(.]|$)", span):
            missing += {named[1] or named[2]} - known
    assert missing == []


@pytest.mark.parametrize(
    ("page", "heading", "owner"),
    [
        ("client", "Method", coordinator.Client),
        ("client", "Field", coordinator.SagaView),
        ("writing-a-saga", "`ctx.`", coordinator.Context),
    ],
)
def test_the_members_in_a_table_exist(pages, page, heading, owner):
    members = listed(pages[f"docs/{page}.md"], heading)
    trees = [parse(f"owner.{member}") for member in members]
    assert [name for tree in trees for name in missing_in_python(tree, {"owner": owner})] == []


@pytest.mark.parametrize(
    ("heading", "column", "function"),
    [
        ("Option of `flow.step`", 0, coordinator.Flow.step),
        ("Write | For", 0, coordinator.step),
        ("Declare | To", 0, services.Participant),
        ("Flag | Keyword", 1, testing.replay),
    ],
)
def test_the_keywords_in_a_table_exist(pages, heading, column, function):
    shown = listed("".join(pages.values()), heading, column)
    keywords = {named[1] for span in shown if (named := re.match(r"(\w+)(=|$)", span))}
    # That row is about a field of the user's command.
    keywords.discard("amount_cents")
    assert keywords and keywords - inspect.signature(function).parameters.keys() == set()


def test_the_keys_of_then_exist(pages):
    fixture = testing.SagaFixture(sagas.WorkflowPurchase).given("purchase.requested")
    text = pages.get("docs/fixture.md") or pages["docs/testing.md"]
    shown = {*listed(text, "Key | Is"), *listed(text, "Key of `then`")}
    assert shown - fixture.observed().keys() == set()


# Commands


def flags_of(command):
    return {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}


def flags_below(command):
    return flags_of(command).union(*map(flags_below, getattr(command, "commands", {}).values()))


def missing_in_command(line):
    """`line` is what follows `sagalab`. Flags that follow no command may be any command's."""
    words, command = shlex.split(line, comments=True), SAGALAB
    if line.startswith("rebase "):  # The prose shortens it so.
        words.insert(0, "checkpoint")
    for word in words:
        if not (hasattr(command, "commands") and re.fullmatch("[a-z]+", word)):
            break
        if word not in command.commands:
            return [f"{word} in {line}"]
        command = command.commands[word]
    flags = {flag for word in words for flag in re.findall(r"^--[a-z][\w-]*", word)}
    return [f"{flag} in {line}" for flag in flags - flags_below(command)]


def test_commands_and_their_flags_exist(pages):
    lines = []
    for text in pages.values():
        shown = "".join(blocks(text, "console", "yaml")).replace("\\\n", "")
        lines += re.findall(r"^(?:\$|- run:)(?: \w+=\S+)* sagalab (.*)", shown, re.MULTILINE)
        for span in spans(text):
            is_ours = span.startswith("sagalab ") or span.split()[0] in SAGALAB.commands
            has_flag = re.match(r"([a-z][\w -]* )?--[a-z]", span)
            if is_ours or (has_flag and not span.startswith(OTHER_PROGRAMS)):
                lines.append(span.removeprefix("sagalab "))
    for row in rows(pages["docs/operating.md"], "Command | Shows"):
        command = spans(row[0])[0]
        lines += [f"{command} {span}" for span in spans(row[1]) if span.startswith("--")]
    assert [missing for line in lines for missing in missing_in_command(line)] == []


# The command that a page's table of flags is about, where that is not the page's name.
COMMANDS = {
    "explorer": "explore",
    "faults": "run",
    "sweeps": "sweep",
    "testing": "replay",
    "wire-format": "conform",
}


def test_tables_of_flags_fit_their_commands(pages):
    tables = {Path(page).stem: text for page, text in pages.items() if "\n| Flag |" in text}
    lines = [
        f"{COMMANDS.get(page, page)} {flag}"
        for page, text in tables.items()
        for flag in listed(text, "Flag")
    ]
    assert lines and [missing for line in lines for missing in missing_in_command(line)] == []


# Settings and scenarios


def keys_of_table(name):
    annotation = scenario.Scenario.model_fields[name].annotation
    model, *_ = get_args(annotation) or [annotation]  # A table may be optional, or a list.
    return model.model_fields.keys()


def test_toml_blocks_are_valid(pages):
    for page, text in pages.items():
        for code in blocks(text, "toml"):
            model = shared.Settings if page == "docs/settings.md" else scenario.Scenario
            model.model_validate(tomllib.loads(code))


@pytest.mark.parametrize(
    ("page", "heading", "existing"),
    [
        ("settings", "Setting", shared.Settings.model_fields),
        ("faults", "Key | Meaning", keys_of_table("send")),
        ("faults", "Key | Default", rules.ALL_KEYS),
        ("faults", "`point`", rules.POINTS),
        ("explorer", "Rule", [*explore.rules.RULES, *explore.rules.WORKFLOW_RULES]),
        ("explorer", "Reduction", explore.reductions.REDUCTIONS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_names_in_a_table_exist(pages, page, heading, existing):
    assert set(listed(pages[f"docs/{page}.md"], heading)) - set(existing) == set()


def test_the_scenarios_that_it_names_are_shipped(pages):
    text = "".join(pages.values())
    names = re.findall(r"sagalab run ([a-z][a-z-]*)(?![\w./-])", text)
    if "\n| Name | What happens" in text:
        names += listed(text, "Name | What happens")
    assert names and set(names) - set(scenario.shipped_scenarios()) == set()


def test_each_fault_takes_its_keys(pages):
    for faults, keys, _effect in rows(pages["docs/faults.md"], "`do`"):
        for fault in spans(faults):
            needs, takes = rules.KEYS[fault]
            assert set(spans(keys)) <= needs | takes, fault


def test_each_table_of_a_scenario_takes_its_keys(pages):
    for table, keys in rows(pages["docs/faults.md"], "Table"):
        table = table.strip("`[]")
        shown = set(spans(re.sub(r"\((?:[^()]|\([^()]*\))*\)", "", keys)))  # Less the defaults.
        if table == "top":
            assert shown <= scenario.Scenario.model_fields.keys()
        elif table in ("options", "expect"):  # These take any key.
            assert table in scenario.Scenario.model_fields
        else:
            assert shown <= keys_of_table(table), table
