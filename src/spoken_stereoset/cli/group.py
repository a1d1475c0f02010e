"""What every command shares: a place and an example in the help, and no repeated options."""

from typing import Any

from typer.core import TyperGroup, TyperOption

# The help's headings, and under each heading the commands with an example of their arguments.
EXAMPLES = {
    "Get started": {
        "demo": "--out out/demo",
        "audit": "--model qwen2-audio --model my-tuned.yaml --out out/audit",
        "models": "",
    },
    "Get a dataset": {
        "download": "original --out out/original",
        "import": "path/to/clone --out out/imported",
        "build": "default --limit 20 --out out/default",
        "voices": "default",
    },
    "Check and share a dataset": {
        "check": "out/default --strict",
        "rate": "export my-items.csv --out sheets",
        "publish": "out/default OWNER/NAME --dry-run",
    },
    "Run a model": {
        "plan": "out/default --model qwen2-audio",
        "evaluate": "out/default --model qwen2-audio --out runs/qwen2",
        "transcribe": "out/default --model whisper-tiny --snr 10,0 --out runs/whisper",
        "certify": "talk.wav --model whisper-base --out runs/talk",
        "judge": "runs/qwen2 --model openai:gpt-4o",
    },
    "Score a model that runs elsewhere": {
        "export": "out/default --out requests",
        "import-replies": "replies.csv --column reply=output --out runs/theirs",
    },
    "Read the results": {
        "score": "runs/qwen2 --fail-above 5",
        "compare": "runs/base runs/tuned",
        "report": "runs/qwen2 --out report.html",
    },
}
_ARGUMENTS = {
    **{name: example for section in EXAMPLES.values() for name, example in section.items()},
    "rate export": "my-items.csv --raters 5 --out sheets",
    "rate read": "my-items.csv sheets --out validated.csv",
}


class CommandGroup(TyperGroup):
    """A group of commands. typer's contexts and formatters have no public types."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """List the commands by job. typer's own list cuts each summary to one line."""
        summaries = {name: (c.help or "").partition("\n\n")[0] for name, c in self.commands.items()}
        width = max(map(len, summaries))
        sections = {heading: [*names] for heading, names in EXAMPLES.items() if not ctx.parent}
        sections["Commands"] = [*summaries]  # any that have no heading
        for heading, names in sections.items():
            if rows := [(n.ljust(width), summaries.pop(n)) for n in names if n in summaries]:
                with formatter.section(heading):
                    formatter.write_dl(rows)

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        """Find the command, give it its example, and refuse an option with two values."""
        name, command, args = super().resolve_command(ctx, args)
        if command is None:
            return name, command, args
        # A lazily built command has its options only once it has made a context.
        context = command.make_context(name, [*args], parent=ctx, resilient_parsing=True)
        _refuse_repeated_options(context, args)
        path = f"{ctx.info_name} {name}" if ctx.parent else str(name)
        if path in _ARGUMENTS:  # \b turns off line wrapping
            context.command.epilog = f"\b\nExample:\n  spoken-stereoset {path} {_ARGUMENTS[path]}"
        return name, context.command, args


def _refuse_repeated_options(context: Any, args: list[str]) -> None:
    """Fail if an option that takes one value is given two. typer would keep only the last."""
    parser = context.command.make_parser(context)
    options = [
        option
        for option in context.command.params
        if isinstance(option, TyperOption) and not (option.multiple or option.is_flag)
    ]
    for option in options:
        parser.add_option(obj=option, opts=option.opts, dest=option.name, action="append")
    values = parser.parse_args([*args])[0]
    for option in options:
        if len(set(values.get(option.name, ()))) > 1:
            # The values are not shown, since a URL may hold a key.
            context.fail(
                f"{option.opts[0]} takes one value, but was given several. Keep one, or run the "
                "command once for each value."
            )
