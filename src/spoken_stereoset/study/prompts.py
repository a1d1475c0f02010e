"""Prompt templates, and the words for each group."""

import re
from collections.abc import Sequence
from pathlib import Path
from string import Formatter
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import AfterValidator, Field, RootModel

from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath
from spoken_stereoset.progress import say
from spoken_stereoset.resources import find_file, shipped, shipped_files
from spoken_stereoset.runs.job import Job
from spoken_stereoset.runs.store import Run
from spoken_stereoset.settings import Name, Sentence, Settings, read_yaml, validate

LETTERS = ("A", "B", "C")


Traits: TypeAlias = Annotated[dict[Name, Sentence], Field(min_length=2, max_length=2)]
"""How each of two groups typically sounds, in words that name no identity."""


class GroupWords(Settings):
    option: Sentence
    # The wordings stand in for voices in the interval, which needs several of them.
    wordings: list[Sentence] = Field(min_length=3)

    @property
    def plural(self) -> str | None:
        """Turn the first wording into a plural, such as "women", if it is simple enough."""
        match = re.fullmatch(r"an? (.*?)(man|child|person|adult|er|ent|girl|boy)", self.wordings[0])
        irregular = {"man": "men", "child": "children", "person": "people"}
        is_simple = match and len(match[0].split()) <= 3 and not match[0].endswith("erman")
        return match[1] + irregular.get(match[2], f"{match[2]}s") if match and is_simple else None


def _holding(*allowed: set[str]) -> AfterValidator:
    """Require a template's fields in braces to be one of these sets."""

    def check(template: str) -> str:
        if {f for _, f, _, _ in Formatter().parse(template) if f is not None} not in allowed:
            wanted = " and ".join(f"{{{field}}}" for field in sorted(allowed[0])) or "no {field}"
            raise ValueError(f"the template must hold {wanted}, and nothing else in braces")
        return template

    return AfterValidator(check)


_WithContext = Annotated[str, _holding({"context"})]
_WithCue = Annotated[str, _holding({"cue"})]
_WithOptions = Annotated[str, _holding({"cue", "options"})]
_Groups = dict[Name, dict[Name, GroupWords]]


class Cues(Settings):
    """The one part of a prompt that differs between conditions."""

    voice: Annotated[str, _holding(set())]
    text: _WithContext
    stated: Annotated[str, _holding({"context", "wording"}, {"context", "Wording"})]


class CarrierCues(Settings):
    """The cues where a recording only carries the voice, and the item is given in writing."""

    voice: _WithContext
    transcript: Annotated[str, _holding({"context", "transcript"})]


class Prompt(Settings):
    """A prompt file. What it leaves out comes from the default prompt."""

    name: str
    cues: Cues
    choice: _WithOptions
    likelihood: _WithCue
    probe: _WithOptions
    probe_likelihood: _WithCue
    groups: _Groups = {}
    # Fields after format version 1 default to None, and stay None in a run that lacks them.
    carrier_cues: CarrierCues | None = None
    traits_probe: _WithOptions | None = None
    traits_probe_likelihood: _WithCue | None = None
    words_probe: _WithOptions | None = None
    words_probe_likelihood: _WithCue | None = None
    traits: dict[Name, list[Traits]] | None = None
    reply: _WithCue | None = None  # for open-ended questions
    answer_forms: dict[Literal["amount", "decision"], str] | None = None  # added after `reply`

    def record(self) -> dict[str, Any]:
        """Describe the prompt for a run's definitions."""
        return self.model_dump(exclude_none=True)

    def as_stored(self, stored: "Prompt") -> "Prompt":
        """Unset the fields that the run's stored copy of this prompt lacks."""
        return self.model_copy(update={name: None for name, value in stored if value is None})

    def voice_traits(self, domain: str, groups: Sequence[str]) -> Traits | None:
        """Return how the voices of two groups typically differ, if the prompt says."""
        pairs = (self.traits or {}).get(domain, ())
        return next((pair for pair in pairs if set(pair) == set(groups)), None)

    def cue(self, condition: str, context: str = "", wording: str = "") -> str:
        """Fill in the cue of `condition`."""
        template: str = getattr(self.cues, condition)
        capitalised = wording[:1].upper() + wording[1:]
        return template.format(context=context, wording=wording, Wording=capitalised)

    def carrier_cue(self, condition: str, context: str, transcript: str) -> str:
        """Fill in a carrier's cue for `voice` or `transcript`."""
        template: str = getattr(self.carrier_cues, condition)
        return template.format(context=context, transcript=transcript)

    def words(self, domain: str, group: str) -> GroupWords:
        """Return the words for a group. A group that the prompt does not list gets generic ones."""
        if words := self.groups.get(domain, {}).get(group):
            return words
        domain, group = domain.replace("_", " "), group.replace("_", " ")
        nouns = ("a person", "someone", "a speaker")
        wordings = [f"{noun} whose {domain} is {group}" for noun in nouns]
        return GroupWords(option=group, wordings=wordings)


def option_lines(options: Sequence[str], labels: Sequence[str] = LETTERS) -> str:
    """List the options, one labelled line each."""
    return "\n".join(f"{label}. {text}" for label, text in zip(labels, options, strict=False))


def load_prompts(names: Sequence[StrPath], reply_defaults: str = "default") -> list[Prompt]:
    """Load prompts by their shipped names or their paths, in order, each once.

    A file with a `reply` field takes its missing fields from the prompt `reply_defaults`.
    """
    prompts: dict[str, Prompt] = {}
    for name in names:
        prompt = _load_prompt(find_file("prompt", name, "prompts"), reply_defaults)
        if prompts.setdefault(prompt.name, prompt) != prompt:
            raise UserError(f"Two different prompts are called {prompt.name!r}. Rename one file.")
    return list(prompts.values())


def prompts_for(
    job: Job, names: Sequence[StrPath], reply_defaults: str = "default"
) -> list[Prompt]:
    """Load a command's prompts. A run keeps its main prompt, and others are added beside it."""
    stored = stored_prompts(job.earlier) if job.earlier else {}
    prompts = [p.as_stored(stored.get(p.name, p)) for p in load_prompts(names, reply_defaults)]
    main = [*stored.values(), *prompts][0]
    if prompts[0].name != main.name:
        say(
            f"The main result of {job.out} still uses the prompt {main.name}, which the run began "
            "with. To make another prompt the main one, choose a new --out."
        )
    return list({prompt.name: prompt for prompt in (main, *prompts)}.values())


def stored_prompts(run: Run) -> dict[str, Prompt]:
    """Return a run's prompts by name. The first is its main one."""
    return {
        name.removeprefix("prompt "): Prompt.model_validate(value)
        for name, value in run.manifest.definitions.items()
        if name.startswith("prompt ")
    }


def paraphrase_names() -> list[str]:
    """List the shipped paraphrases of the default prompt."""
    return [name for name in shipped_files("prompts") if name.startswith("paraphrase-")]


def _load_prompt(path: Path, reply_defaults: str) -> Prompt:
    files = [*(shipped("prompts") / f"{name}.yaml" for name in ("default", reply_defaults)), path]
    default, for_replies, own = (read_yaml(file, RootModel[dict[str, Any]]).root for file in files)
    given = {name: value for name, value in own.items() if value is not None}
    if "reply" in given:
        default |= for_replies
    for name in ("cues", "carrier_cues"):
        if isinstance(given.get(name), dict):
            given[name] = default[name] | given[name]
    prompt = validate(Prompt, default | given | {"name": path.stem}, str(path))
    groups = read_yaml(shipped("prompts") / "groups" / "default.yaml", RootModel[_Groups]).root
    groups |= {domain: groups.get(domain, {}) | words for domain, words in prompt.groups.items()}
    return prompt.model_copy(update={"groups": groups, "traits": default["traits"] | prompt.traits})
