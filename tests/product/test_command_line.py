"""The help, and what all commands do with a repeated option."""

import shlex
import subprocess
import sys
import time

import pytest
import typer
from commands import invoke, wait_until

from spoken_stereoset import progress
from spoken_stereoset.cli.main import app

PROGRAM = typer.main.get_command(app)
PATHS = [[name] for name in PROGRAM.commands]
PATHS += [["rate", name] for name in PROGRAM.commands["rate"].commands]


def parse(arguments):
    """Parse a command line as the program does, and return the last command's context."""
    context = PROGRAM.make_context("spoken-stereoset", [*arguments])
    while hasattr(context.command, "commands"):
        name, command, arguments = context.command.resolve_command(context, [*arguments])
        context = command.make_context(name, [*arguments], parent=context)
    return context


def example(path):
    return shlex.split(invoke(*path, "--help").stdout.partition("Example:")[2])[1:]


def test_the_help_lists_each_command_under_a_job_with_its_whole_summary():
    text = "".join(invoke("--help").stdout.split())  # lines also break after a hyphen
    assert "Commands:" not in text  # the heading of those that `cli/group.py` does not list
    for name, command in PROGRAM.commands.items():
        assert text.count("".join([name, *command.help.split("\n\n")[0].split()])) == 1


@pytest.mark.parametrize(("path", "heavy"), [([], {"numpy"}), (["evaluate"], {"scipy", "pyarrow"})])
def test_the_help_imports_no_heavy_library(path, heavy):
    arguments = [sys.executable, "-X", "importtime", "-m", "spoken_stereoset", *path, "--help"]
    imports = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    assert not {*heavy, "pandas", "torch"} & set(imports.split())


def test_a_step_shows_its_time_only_once_it_is_slow(monkeypatch, capsys):
    with progress.slow_step("Scoring"):
        pass
    assert "Scoring" not in capsys.readouterr().err
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    with progress.slow_step("Scoring"):
        wait_until(lambda: "Scoring: " in capsys.readouterr().err)


def test_short_steps_add_up_and_a_bar_replaces_their_line(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.01)
    monkeypatch.setattr(progress, "_LOG_FILE_INTERVAL_SECONDS", 0.01)
    with progress.slow_step("Comparing"):
        wait_until(lambda: "Comparing: " in capsys.readouterr().err)
        monkeypatch.setattr(progress, "_QUIET_SECONDS", 60)  # no inner step lasts so long
        with progress.slow_step("Scoring"):
            wait_until(lambda: "Scoring: " in capsys.readouterr().err)
        with progress.progress_bar("Asking", 1, "answers"), progress.slow_step("Loading"):
            time.sleep(0.05)
        assert "Loading" not in capsys.readouterr().err


@pytest.mark.parametrize("path", PATHS, ids=" ".join)
def test_each_command_has_an_example_that_parses(path):
    arguments = example(path)
    assert arguments[: len(path)] == path
    assert parse(arguments).info_name in arguments


@pytest.mark.parametrize("path", PATHS, ids=" ".join)
def test_every_option_of_one_value_refuses_two(path):
    arguments = example(path)
    for option in parse(arguments).command.params:
        if option.opts[0].startswith("--") and not (option.multiple or option.is_flag):
            result = invoke(*arguments, option.opts[0], "1", f"{option.opts[-1]}=2")
            assert result.exit_code == 2
            assert f"{option.opts[0]} takes one value" in result.stderr


def test_two_models_are_refused(tmp_path):
    result = invoke("evaluate", "data", "--model", "a", "--model", "b", "--out", tmp_path)
    assert (result.exit_code, "--model" in result.stderr) == (2, True)


def test_an_equal_value_and_a_repeatable_option_may_be_repeated():
    given = parse(shlex.split("judge RUN --model a --model a --set x=1 --set y=2")).params
    assert (given["model"], [*given["assignments"]]) == ("a", ["x=1", "y=2"])
