"""Command-line flags for the settings of a recipe."""

from collections.abc import Sequence
from dataclasses import field, fields, make_dataclass
from typing import Annotated, Any, get_type_hints

import tyro

from lcp_lab.training.config import FLAG_NAMES, AnyRecipe
from lcp_lab.training.recipes import get_recipe
from lcp_lab.training.settings import flatten_settings, resolve_overrides, resolve_setting_name


def parse_recipe_flags(recipe_name: str, flags: Sequence[str]) -> dict[str, Any]:
    """Return the settings that `flags` give, by dotted name, as keyword arguments for `lcp_lab.train`.

    `--help` prints every setting of the recipe `recipe_name` and exits.
    """
    recipe, arguments, names = get_recipe(recipe_name), list[str](), set[str]()
    for argument in (part for flag in flags for part in (flag.split("=", 1) if flag.startswith("--") else [flag])):
        if argument.startswith("--"):
            section, dot, key = argument.removeprefix("--").replace("_", "-").rpartition(".")
            names.add(name := resolve_setting_name(section + dot + key.removeprefix("no-")))
            negation = "no-" if key.startswith("no-") else ""
            argument = f"--{section}{dot}{negation}{name.rpartition('.')[2].replace('_', '-')}"
        elif arguments[-1:] == ["--schedule"]:
            argument = resolve_overrides({"schedule": argument})["schedule"]
        arguments.append(argument)
    parsed_recipe: AnyRecipe = tyro.cli(_make_flag_class(recipe), args=arguments, prog=f"lcp train {recipe_name}")
    return {name: value for name, value in flatten_settings(parsed_recipe).items() if name in names}


def _make_flag_class(recipe: AnyRecipe) -> type:
    """Return a subclass of the recipe's type with its values as defaults, the short flags, and no validation.

    The flags are validated when they are applied, since a length flag first replaces the recipe's own length.
    """
    annotations = get_type_hints(type(recipe))
    for name, flag in FLAG_NAMES.items():
        annotations[name] = Annotated[annotations[name], tyro.conf.arg(aliases=[f"--{flag}"])]
    flag_fields = [(x.name, annotations[x.name], field(default=getattr(recipe, x.name))) for x in fields(recipe)]
    return make_dataclass(
        type(recipe).__name__,
        [*flag_fields, ("baseline", Annotated[None, tyro.conf.Suppress], field(default=None))],
        bases=(type(recipe),),
        namespace={"__doc__": type(recipe).__doc__, "__post_init__": lambda self: None},
        frozen=True,
        kw_only=True,
    )
