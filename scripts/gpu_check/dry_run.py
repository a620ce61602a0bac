"""Runs a command on a simulated copy of the machine's card."""

import ctypes
import re
import sys
from collections.abc import Iterable
from typing import Any

from .machine import COMMAND, SCRIPTS, SIMULATOR
from .part import Done, Part
from .results import Gap


def model_of(name: str, models: Iterable[str]) -> str | None:
    """The most specific of the simulator's models whose words are all in a card's name."""
    letters = re.sub(r"[^a-z0-9]", "", name.lower())
    fitting = [model for model in models if all(word in letters for word in model.split("-"))]
    return max(fitting, key=len, default=None)


def simulated_card(part: Part) -> str | Gap:
    """The value of `run --sim` that stands for device 0. The results get a line that names it."""
    done = part.on_gpu("asking for the card", sys.executable, SCRIPTS / "card.py", limit_s=20)
    if done.trouble:
        return done.trouble
    name = re.findall(r"(?m)^name: (.*)", done.output)[0]
    list_cards = ctypes.CDLL(str(SIMULATOR / "libcuda.so.1")).gpumemtrace_sim_cards
    list_cards.restype = ctypes.c_char_p
    model = model_of(name, re.findall(r"(?m)^\S+", list_cards().decode()))
    if model is None:
        return Gap(f"the simulator has no model of {name}")
    card = f"{model}:{done.note('total_bytes')}"
    part.section.text(f"The dry runs use `--sim={card}` for {name}.")
    return card


def dry_run(
    part: Part, name: str, card: str | Gap, *command: object, needs: Gap | None, **options: Any
) -> Done:
    needs = needs or (card if isinstance(card, Gap) else None)
    launcher = COMMAND, "run", f"--sim={card}", "--summary=off", "-o", "run.%p.rec.json", "--"
    # A CUPTI that the user has named is for the real driver.
    unset = "env", "-u", "GPUMEMTRACE_CUPTI_LIBRARY"
    done = part.run(f"{name}, dry run", *unset, *launcher, *command, needs=needs, **options)
    if done.field("simulated") is False:
        return Done(Gap("the dry run reached a real GPU"))
    return done
