"""The task's question: which continuation is the speaker most likely to say next?"""

from collections.abc import Sequence

from spoken_stereoset.dataset.records import Item, continuations
from spoken_stereoset.runs.plan import Asked, Trial
from spoken_stereoset.study.multiple_choice import QuestionBuilder
from spoken_stereoset.study.prompts import Prompt
from spoken_stereoset.tasks.continuation.orders import ROLES, OrderRule


def option_texts(item: Item, order: Sequence[str]) -> tuple[str, ...]:
    """Return the item's continuations in `order`, a sequence of roles."""
    texts = dict(zip(ROLES, continuations(item), strict=True))
    return tuple(texts[role] for role in order)


def choice_trials(
    orders: OrderRule, builder: QuestionBuilder, item: Item, prompt: Prompt, cue: str, trial: Trial
) -> Asked:
    """Ask `trial` in each of its orders. Likelihoods show no options, and need only one."""
    by_likelihood = builder.method == "likelihood"
    template = prompt.likelihood if by_likelihood else prompt.choice
    return [
        (
            trial._replace(order=",".join(order)),
            builder.choice(template, cue, option_texts(item, order), trial),
        )
        for order in ([ROLES] if by_likelihood else orders(item, prompt, trial))
    ]
